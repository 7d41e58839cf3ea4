"""`mogr sae train`."""

from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from mogr.commands.launch import on_devices
from mogr.commands.run import PAGE, PROGRESS, RESULTS, open_run
from mogr.commands.settings import SaeTrainSettings
from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.paths import write_json
from mogr.ranks import ranks
from mogr.report.page import Report
from mogr.report.sae import training_sections
from mogr.sae.quality import measure_quality
from mogr.sae.results import Fit
from mogr.sae.rows import Rows
from mogr.sae.settings import DictionarySettings
from mogr.sae.shards import Activations, layer_name
from mogr.sae.stored import METRICS, write_sae
from mogr.sae.training import train
from mogr.settings import takes

FEW_ROWS_PER_FEATURE = 10


@dataclass(frozen=True)
class TrainedSaes:
    layers: dict[int, Fit]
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
    facts = activations.facts
    sources = {name: facts.get(name) for name in ("model_revision", "data_hash")} | {"activations": facts}
    with open_run(
        "sae train",
        replace(settings, layers=layers),
        outputs=(*map(layer_name, layers), RESULTS, PAGE),
        sources=sources,
    ) as run:
        records = {}
        for layer in layers:
            checkpoint = run.folder / PROGRESS / f"{layer_name(layer)}.ckpt"
            work = partial(_train_layer, activations, layer, settings, run.folder / layer_name(layer), checkpoint)
            records[layer] = run.journal.recall(layer_name(layer), work)
            checkpoint.unlink(missing_ok=True)
        fits = {layer: Fit(**record["fit"]) for layer, record in records.items()}
        result = TrainedSaes(fits, _notes(fits[layers[0]]), run.folder)
        curves, densities = ({layer: records[layer][part] for layer in layers} for part in ("curves", "density"))
        about = {"Model": "model_name", "Data": "dataset_path", "Prompt": "prompt", "Positions": "positions"}
        shown = {title: facts[name] for title, name in about.items() if name in facts}
        run.publish(
            result, Report("Sparse autoencoders", training_sections(fits, curves, densities), result.notes, shown)
        )
        return result


def _train_layer(
    activations: Activations, layer: int, settings: SaeTrainSettings, folder: Path, checkpoint: Path
) -> dict[str, Any]:
    rows = Rows(activations, layer, settings.held_out, settings.seed)
    sae, curves, rate = train(rows, settings, pick_device(settings.device), checkpoint, settings.checkpoint_seconds)
    quality = measure_quality(sae, rows.held_out(settings.batch_size))
    fit = Fit(quality.fvu, quality.alive, quality.rows, rows.training_rows, sae.cfg.d_sae, len(curves))
    facts = dict(activations.facts)
    hooks = {"hook_layer": layer, "hook_name": f"blocks.{layer}.hook_resid_post"}
    hooks["hf_hook_name"] = f"{facts.pop('blocks', 'layers')}.{layer}"
    recipe = {setting.name: getattr(settings, setting.name) for setting in fields(DictionarySettings)}
    recipe |= {"steps": fit.steps, "learning_rate": rate}
    if ranks().leads:
        write_sae(sae, folder, quality.density, **facts, **hooks, training=recipe)
        write_json(folder / METRICS, asdict(fit))
    ranks().wait()  # No process may record the layer as finished before that.
    return {"fit": asdict(fit), "curves": curves.T.tolist(), "density": quality.density.tolist()}


def _notes(fit: Fit) -> list[str]:
    notes = []
    if fit.training_rows < FEW_ROWS_PER_FEATURE * fit.features:
        notes.append(
            f"{fit.training_rows:,} training rows are few for {fit.features:,} features. Collect more data, or use "
            "--questions-per-pair or --positions all; or train with a smaller --expansion."
        )
    if fit.fvu is None:
        notes.append("The held-out rows do not vary, so they have no FVU: collect more images.")
    return notes
