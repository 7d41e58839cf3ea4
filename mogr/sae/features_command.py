"""The command `mogr sae features`."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.runs.folder import open_run
from mogr.sae.config import SaeFeaturesSettings
from mogr.sae.pages import FEATURE_PAGE, FeatureSummary, describe_features, write_page
from mogr.sae.reopening import reopen_model
from mogr.sae.shards import Activations, layer_name
from mogr.sae.stored import StoredSae, find_saes


@dataclass(frozen=True)
class FeaturePages:
    """What `mogr.sae_features` returns."""

    layers: dict[int, list[FeatureSummary]]
    """For each layer, the features on its page."""
    notes: list[str]
    out: Path
    """The run's folder, which holds `layerN/features.html` for each layer."""


@takes(SaeFeaturesSettings)
def sae_features(settings: SaeFeaturesSettings) -> FeaturePages:
    """Write a page for each SAE that shows where its features fire most, how often, and which tokens they promote."""
    activations, device = Activations.read(settings.activations), pick_device(settings.device)
    saes = [StoredSae.read(folder) for folder in find_saes(settings.saes)]
    for stored in saes:
        _require_fit(stored, activations, settings)
    notes, loaded = [], None
    try:
        loaded = reopen_model(activations, settings.model, settings.device)
    except MogrError as error:
        if settings.model:
            raise
        notes.append(f"The promoted tokens are missing, because the model could not be loaded: {error}. Give --model.")

    provenance = {"saes_hash": [stored.digest for stored in saes], "activations": activations.metadata}
    outputs, layers = [layer_name(stored.layer) for stored in saes], {}
    # A page takes little work, so another choice of features simply replaces it.
    with (
        open_run("sae features", settings, outputs=outputs, provenance=provenance, may_change=["features"]) as run,
        loaded.at_strength() if loaded else nullcontext(),
    ):
        for stored, name in zip(saes, outputs, strict=True):
            stored.sae.to(device)
            backbone = loaded.backbone if loaded else None
            listed, examples, page_notes = describe_features(stored, activations, backbone, settings.features)
            notes = list(dict.fromkeys([*notes, *page_notes]))
            write_page(run.folder / name, listed, examples, notes)
            layers[stored.layer] = listed.features
            print(f"The features of layer {stored.layer} are in {run.folder / name / FEATURE_PAGE}")
    for note in notes:
        print(note)
    return FeaturePages(layers, notes, run.folder)


def _require_fit(stored: StoredSae, activations: Activations, settings: SaeFeaturesSettings) -> None:
    activations.require_layers([stored.layer])
    fingerprints = {each.get("model_fingerprint") for each in (stored.metadata, activations.metadata)} - {None}
    if stored.sae.cfg.d_in != activations.width or len(fingerprints) > 1:
        raise MogrError(f"the SAE in {stored.weights.parent} is for another model than {activations.folder} came from")
    for feature in settings.features or ():
        stored.require_feature(feature)
