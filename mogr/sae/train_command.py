"""The command `mogr sae train`."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from mogr.config import takes
from mogr.models.devices import pick_device
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PROGRESS, RESULTS, open_run
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.runs.trainer import make_logger
from mogr.sae.config import SaeTrainSettings
from mogr.sae.report import training_finding, training_sections
from mogr.sae.results import SaeMetrics
from mogr.sae.saving import measure_and_save
from mogr.sae.shards import Activations, layer_name
from mogr.sae.training import train

LOGS = "logs"
FEW_ROWS_PER_FEATURE = 10
SHOWN_METADATA = {"Model": "model_name", "Data": "dataset_path", "Prompt": "prompt", "Positions": "positions"}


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
    """Train a Top-K SAE on each collected layer, and measure it on the rows of held-out images."""
    activations = Activations.read(settings.activations)
    layers = settings.layers or activations.layers
    activations.require_layers(layers)
    pick_device(settings.device)
    metadata = activations.metadata
    provenance = {name: metadata.get(name) for name in ("model_revision", "data_hash")} | {"activations": metadata}
    outputs = (*map(layer_name, layers), LOGS, RESULTS, PAGE)
    with open_run("sae train", replace(settings, layers=layers), outputs=outputs, provenance=provenance) as run:
        records = {}
        for layer in layers:
            checkpoint = run.folder / PROGRESS / f"{layer_name(layer)}-training.ckpt"
            work = partial(_train_layer, settings, layer, run.folder, checkpoint)
            records[layer] = run.journal.get_or_compute(layer_name(layer), work)
            checkpoint.unlink(missing_ok=True)
        metrics = {layer: SaeMetrics(**record["fit"]) for layer, record in records.items()}
        result = TrainedSaes(metrics, _notes(metrics[layers[0]]), run.folder)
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
    metrics, density = measure_and_save(module.trained_sae(), data, out / layer_name(layer), module.recipe())
    return {"fit": asdict(metrics), "curves": module.curves.T.tolist(), "density": density.tolist()}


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
