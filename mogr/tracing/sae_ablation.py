"""What `--sae` adds to `mogr intervene`: feature ablations, each SAE's FVU, and the page of features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.report.cells import Cell, Number
from mogr.report.page import Report, Section, Table
from mogr.runs.journal import Journal
from mogr.sae.ablation import SIZES, Ablation, Latents
from mogr.sae.quality import measure_quality
from mogr.sae.report import feature_sections
from mogr.sae.results import SaeUse
from mogr.sae.stored import StoredSae, find_saes
from mogr.tracing.activations import CachedActivations
from mogr.tracing.interventions import Intervention, Outcome, run_grid
from mogr.tracing.tracer import Edit, Tracer

LISTED_FEATURES = 20
POOR_FVU = 0.5


class SaeAblations:
    """Makes the feature ablations of some SAEs, and keeps what is found for the report.

    Args:
        source: A folder of SAEs, or one SAE's folder.
        backbone: The model. An SAE that is for another model is refused.
        layers: The layers to use, at least one of which must have an SAE. With None, all the SAEs are used.
        span: The tokens at which the features are ablated.
    """

    def __init__(self, source: str, backbone: Backbone, layers: Sequence[int] | None, span: str = "last") -> None:
        if span != "last":
            raise MogrError(f"features can be ablated at the last token, and not at {span!r}")
        found = {stored.layer: stored for stored in map(StoredSae.read, find_saes(source))}
        for stored in found.values():
            stored.require_model(backbone)
        self.saes = {layer: stored for layer, stored in found.items() if not layers or layer in layers}
        if not self.saes:
            raise MogrError(f"the SAEs in {source} are for layers {list(found)}, and --layers asks for {layers}")
        self.uses: dict[int, SaeUse] = {}
        self.notes: list[str] = []
        if not all("model_fingerprint" in stored.metadata for stored in self.saes.values()):
            self.notes.append("The SAE does not record its model's weights, so only its width and layer were checked.")
        self._pages: list[Section] = []

    @property
    def digests(self) -> list[str]:
        """The digest of each SAE's weights."""
        return [stored.digest for stored in self.saes.values()]

    @property
    def provenance(self) -> dict[str, list[str]]:
        """What identifies these ablations in `run.json`."""
        return {"sae_hash": self.digests}

    def run(
        self, tracer: Tracer, cached: CachedActivations, layers: Sequence[int], seed: int, journal: Journal
    ) -> list[Outcome]:
        """Run each layer's ablations and their controls through the model, and return their outcomes."""
        edits = [each for layer in layers for each in self.examine(cached, layer, np.random.default_rng([seed, layer]))]
        return run_grid(tracer, cached, edits, journal)[1:] if edits else []

    def examine(self, cached: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
        """Measure the layer's SAE on the vision items' `vt` prompts, and return its ablations with their controls.

        Args:
            cached: The unedited model's residuals and outcomes.
            layer: The layer to edit.
            rng: The generator that draws the controls.
        """
        if layer not in self.saes:
            self.notes.append(f"Layer {layer} has no SAE.")
            return []
        sae, residuals = self.saes[layer].sae, cached.vt[layer]
        latents = Latents(sae, residuals, cached.distracted, cached.robust)
        interventions, removed = [], {}
        for size in SIZES if cached.folds else ():
            names = _names(size)
            ablations = latents.ablations(size, cached.folds, rng)
            for name, ablation, control in zip(names, ablations, (names[1], None), strict=True):
                interventions.append(Intervention(name, _edit(layer, ablation), control, ablation.removed > 0))
                removed[name] = float(ablation.removed[cached.distracted].mean())
        quality = measure_quality(sae, [residuals if cached.is_text.all() else residuals[~cached.is_text]])
        use = self.uses[layer] = SaeUse(quality.fvu, quality.rows, removed, latents.ranked(LISTED_FEATURES))
        self._pages += feature_sections(layer, use.features, latents, cached.items)
        if use.fvu and use.fvu > POOR_FVU:
            self.notes.append(
                f"The SAE of layer {layer} has an FVU of {use.fvu:.2f} on these prompts, so it reconstructs them "
                "poorly and ablating its features says little. Train one on more prompts like these."
            )
        return interventions

    def table(self) -> Table:
        """Return the table of each SAE's FVU, and of how many features its ablations removed."""
        rows: list[list[Cell]] = []
        for layer, use in self.uses.items():
            removed = (Number(use.removed.get(_names(size)[0]), ".1f") for size in SIZES)
            rows.append([layer, Number(use.fvu, ".3f"), use.prompts, *removed])
        header = ["layer", "FVU", "prompts", *(f"removed, of the top {size}" for size in SIZES)]
        note = (
            "Only a feature that fires on an item can be removed from it. The last columns give how many were removed "
            "from a distracted item, on average. Each control removes just as many from every item."
        )
        return Table("The SAEs on these prompts", header, rows, note)

    def write_page(self, path: Path, metadata: dict[str, str]) -> None:
        """Write the page of features to `path`. It shows `metadata` as the description of the run."""
        leading = [(layer, use.features[0]) for layer, use in self.uses.items() if use.features]
        finding, notes = "No feature fires more often on distracted items than on robust ones.", []
        if leading:
            layer, top = max(leading, key=lambda pair: pair[1].distracted - pair[1].robust)
            finding = (
                f"The largest gap is for feature {top.number} of layer {layer}, which fires on {top.distracted:.0%} of "
                f"the distracted items and {top.robust:.0%} of the robust ones."
            )
            notes = [
                "This page ranks the features on the same items that it shows, so the gaps look larger than they would "
                "on new items. The ablations in the main report choose each item's features without seeing that item."
            ]
        Report("Features that fire on distracted items", self._pages, notes, metadata, finding).write(path)


def _names(size: int) -> tuple[str, str]:
    return f"ablate top {size} features", f"ablate {size} random features"


def _edit(layer: int, ablation: Ablation) -> Edit:
    return Edit(layer, lambda own, indices: own + ablation.shift[indices])
