"""The command `mogr sae train`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from mogr.config import takes
from mogr.models.devices import pick_device
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PROGRESS, RESULTS, open_run, run_folder
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.runs.trainer import make_logger
from mogr.sae.config import SaeTrainSettings
from mogr.sae.examining import examine_saes
from mogr.sae.pages import FEATURE_PAGE
from mogr.sae.report import training_finding, training_sections
from mogr.sae.results import SaeMetrics
from mogr.sae.saving import measure_and_save
from mogr.sae.shards import Activations, layer_name
from mogr.sae.training import train

LOGS = "logs"
FEW_ROWS_PER_FEATURE = 10
SHOWN_METADATA = {
    "Model": "model_name",
    "Data": "dataset_path",
    "Prompt": "prompt",
    "Layout": "layout",
    "Positions": "positions",
}


@dataclass(frozen=True)
class TrainedSaes:
    """What `mogr.sae_train` returns."""

    layers: dict[int, SaeMetrics]
    """The held-out metrics of each layer's SAE."""
    notes: list[str]
    out: Path
    """The run's folder, which holds a `layerN` folder for each SAE."""


@takes(SaeTrainSettings)
@on_devices
def sae_train(settings: SaeTrainSettings) -> TrainedSaes:
    """Train a Top-K SAE on each collected layer, measure it on held-out items, and write its features' page."""
    activations = Activations.read(settings.activations)
    layers = settings.layers or activations.layers
    activations.require_layers(layers)
    pick_device(settings.device)
    metadata = activations.metadata
    provenance = {name: metadata.get(name) for name in ("model_revision", "data_hash")} | {"activations": metadata}
    outputs = (*map(layer_name, layers), LOGS, RESULTS, PAGE)
    # A rerun may say where the model and the data are, to complete the measurements of the same SAEs.
    out = str(run_folder("sae train", replace(settings, model=None, data=None)))
    recorded = replace(settings, layers=layers, out=out)
    with open_run("sae train", recorded, outputs=outputs, provenance=provenance, may_change=["load_model"]) as run:
        records = {}
        for layer in layers:
            checkpoint = run.folder / PROGRESS / f"{layer_name(layer)}-training.ckpt"
            work = partial(_train_layer, settings, layer, run.folder, checkpoint)
            records[layer] = run.journal.get_or_compute(layer_name(layer), work)
            checkpoint.unlink(missing_ok=True)
        folders, processes = [run.folder / layer_name(layer) for layer in layers], process_group()
        measured, notes = processes.gather(examine_saes(folders, settings) if processes.is_global_zero else ([], []))[0]
        metrics = dict(zip(layers, measured, strict=True))
        notes = [
            *_notes(measured[0]),
            *notes,
            f"In each layer's folder, {FEATURE_PAGE} shows what the features fire on.",
        ]
        result = TrainedSaes(metrics, notes, run.folder)
        curves, densities = ({layer: records[layer][part] for layer in layers} for part in ("curves", "density"))
        shown = {title: metadata[name] for title, name in SHOWN_METADATA.items() if name in metadata}
        sections = training_sections(metrics, curves, densities)
        run.publish(result, Report("Sparse autoencoders", sections, result.notes, shown, training_finding(metrics)))
        return result


def _train_layer(settings: SaeTrainSettings, layer: int, out: Path, checkpoint: Path) -> dict[str, Any]:
    logger = make_logger(settings.logger, out / LOGS / layer_name(layer)) if process_group().is_global_zero else None
    module, data = train(settings, layer, logger, checkpoint)
    if isinstance(logger, WandbLogger):  # Otherwise the next layer would be logged into this layer's wandb run.
        logger.experiment.finish()
    _, density = measure_and_save(module.trained_sae(), data, out / layer_name(layer), module.recipe())
    return {"curves": module.curves.T.tolist(), "density": density.tolist()}


def _notes(metrics: SaeMetrics) -> list[str]:
    notes = []
    if metrics.training_rows < FEW_ROWS_PER_FEATURE * metrics.features:
        notes.append(
            f"There are only {metrics.training_rows:,} training rows for {metrics.features:,} features, which is too "
            "few to learn them well. Collect more rows (from more data, or with --questions-per-pair or --positions "
            "all), or train fewer features with a smaller --expansion."
        )
    if metrics.fvu is None:
        notes.append("The held-out rows are all alike, so their FVU cannot be computed. Collect more images.")
    return notes
