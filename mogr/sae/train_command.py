"""`mogr sae train`."""

from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from mogr.config import takes
from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.paths import write_json
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PROGRESS, RESULTS, open_run
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.sae.config import DictionarySettings, SaeTrainSettings
from mogr.sae.dataset import ActivationDataset
from mogr.sae.quality import measure_quality
from mogr.sae.report import training_sections
from mogr.sae.results import SaeMetrics
from mogr.sae.shards import Activations, layer_name
from mogr.sae.stored import METRICS, write_sae
from mogr.sae.training import train

FEW_ROWS_PER_FEATURE = 10


@dataclass(frozen=True)
class TrainedSaes:
    layers: dict[int, SaeMetrics]
    notes: list[str]
    out: Path


@takes(SaeTrainSettings)
@on_devices
def sae_train(settings: SaeTrainSettings) -> TrainedSaes:
    """Train a Top-K SAE on each collected layer, and measure it on the rows of held-out images."""
    activations = Activations.read(settings.activations)
    layers = settings.layers or activations.layers
    if missing := set(layers) - set(activations.layers):
        raise MogrError(f"{settings.activations} holds layers {activations.layers}, and not {min(missing)}")
    pick_device(settings.device)
    metadata = activations.metadata
    provenance = {name: metadata.get(name) for name in ("model_revision", "data_hash")} | {"activations": metadata}
    with open_run(
        "sae train",
        replace(settings, layers=layers),
        outputs=(*map(layer_name, layers), RESULTS, PAGE),
        provenance=provenance,
    ) as run:
        records = {}
        for layer in layers:
            checkpoint = run.folder / PROGRESS / f"{layer_name(layer)}.ckpt"
            work = partial(_train_layer, activations, layer, settings, run.folder / layer_name(layer), checkpoint)
            records[layer] = run.journal.get_or_compute(layer_name(layer), work)
            checkpoint.unlink(missing_ok=True)
        fits = {layer: SaeMetrics(**record["fit"]) for layer, record in records.items()}
        result = TrainedSaes(fits, _notes(fits[layers[0]]), run.folder)
        curves, densities = ({layer: records[layer][part] for layer in layers} for part in ("curves", "density"))
        about = {"Model": "model_name", "Data": "dataset_path", "Prompt": "prompt", "Positions": "positions"}
        shown = {title: metadata[name] for title, name in about.items() if name in metadata}
        run.publish(
            result, Report("Sparse autoencoders", training_sections(fits, curves, densities), result.notes, shown)
        )
        return result


def _train_layer(
    activations: Activations, layer: int, settings: SaeTrainSettings, folder: Path, checkpoint: Path
) -> dict[str, Any]:
    rows = ActivationDataset(activations, layer, settings.held_out, settings.seed)
    sae, curves, rate = train(rows, settings, pick_device(settings.device), checkpoint, settings.checkpoint_seconds)
    quality = measure_quality(sae, rows.held_out(settings.batch_size))
    fit = SaeMetrics(quality.fvu, quality.alive, quality.rows, rows.training_rows, sae.cfg.d_sae, len(curves))
    metadata = dict(activations.metadata)
    hooks = {"hook_layer": layer, "hook_name": f"blocks.{layer}.hook_resid_post"}
    hooks["hf_hook_name"] = f"{metadata.pop('blocks', 'layers')}.{layer}"
    recipe = {setting.name: getattr(settings, setting.name) for setting in fields(DictionarySettings)}
    recipe |= {"steps": fit.steps, "learning_rate": rate}
    if process_group().is_global_zero:
        write_sae(sae, folder, quality.density, **metadata, **hooks, training=recipe)
        write_json(folder / METRICS, asdict(fit))
    process_group().wait()  # No process may record the layer as finished before that.
    return {"fit": asdict(fit), "curves": curves.T.tolist(), "density": quality.density.tolist()}


def _notes(fit: SaeMetrics) -> list[str]:
    notes = []
    if fit.training_rows < FEW_ROWS_PER_FEATURE * fit.features:
        notes.append(
            f"{fit.training_rows:,} training rows are few for {fit.features:,} features. Collect more data, or use "
            "--questions-per-pair or --positions all; or train with a smaller --expansion."
        )
    if fit.fvu is None:
        notes.append("The held-out rows do not vary, so they have no FVU: collect more images.")
    return notes
