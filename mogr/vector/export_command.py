"""`mogr export` writes a vector at one strength, for use without mogr."""

from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.errors import MogrError
from mogr.evaluation.provenance import as_trained, model_provenance
from mogr.models.adapter import CONFIG, WEIGHTS, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.config import ModelSettings
from mogr.models.load import open_backbone
from mogr.models.source import METADATA_FILE
from mogr.report.cards import CARD
from mogr.runs.folder import open_run, read_record
from mogr.vector.config import ExportSettings
from mogr.vector.export import export_adapter, export_merged

ADAPTER_FILES = (CONFIG, WEIGHTS)
MODEL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors", "model-*-of-*.safetensors"),
    "model.safetensors.index.json",
    *("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
)


@dataclass(frozen=True)
class Export:
    """What `export` wrote: the strength, whether it is a whole merged model, and its folder."""

    w: float
    merged: bool
    out: Path


@takes(ExportSettings)
def export(settings: ExportSettings) -> Export:
    """Write the adapter scaled by w, or with `merge` a whole model. Either loads without mogr."""
    stored = StoredAdapter.read(settings.adapter)
    w = _strength(settings, stored)
    backbone = _base_model(settings, stored) if settings.merge else None
    provenance = {"adapter_hash": stored.digest} | (model_provenance(backbone) if backbone else {})
    outputs = (*(MODEL_FILES if backbone else ADAPTER_FILES), METADATA_FILE, CARD)
    with open_run("export", replace(settings, w=w), outputs=outputs, provenance=provenance) as run:
        if backbone:
            export_merged(backbone, stored.scaled(w), run.folder)
        else:
            export_adapter(stored.scaled(w), run.folder)
        print(f"The {'model' if backbone else 'adapter'} at w = {w:g} is in {run.folder}")
        return Export(w, settings.merge, run.folder)


def _strength(settings: ExportSettings, stored: StoredAdapter) -> float:
    if settings.w is not None:
        return settings.w
    if "chosen_w" not in stored.metadata:
        raise MogrError(f"no w was chosen for {settings.adapter}: give one with --w")
    return stored.metadata["chosen_w"] if stored.metadata["w"] == 1 else 1.0  # An export is scaled already.


def _base_model(settings: ExportSettings, stored: StoredAdapter) -> Backbone:
    name = settings.model or _trained_on(settings, stored)
    if not name:
        raise MogrError(f"{settings.adapter} does not name its base model: give it with --model")
    revision = stored.metadata.get("revision") if name == stored.metadata.get("model") else None
    base = as_trained(ModelSettings(model=name, revision=revision, device="cpu", dtype="float32"), stored)
    return open_backbone(replace(base, answer_prefix=base.answer_prefix or ""))


def _trained_on(settings: ExportSettings, stored: StoredAdapter) -> str | None:
    """An adapter does not hold the path of a local base model, but the record of the run around it does."""
    name = stored.config.base_model_name_or_path
    if not stored.metadata.get("local_model"):
        return name
    path = Path(read_record(Path(settings.adapter).expanduser().resolve().parent).get("model", ""))
    if path.is_absolute() and path.name == name and path.is_dir():
        return str(path)
    raise MogrError(f"{settings.adapter} was trained on a local model folder called {name}: give its path with --model")
