"""What follows training: each SAE is spliced into its model to measure the loss recovered, and gets its page."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import torch

from mogr.errors import MogrError
from mogr.evaluation.loaded_model import LoadedModel
from mogr.models.devices import pick_device
from mogr.paths import write_json
from mogr.progress import console
from mogr.sae.collection import collection_prompts
from mogr.sae.config import SaeTrainSettings
from mogr.sae.dataset import ActivationDataset
from mogr.sae.pages import describe_features, write_page
from mogr.sae.reopening import held_out_queries, reopen_model
from mogr.sae.results import SaeMetrics
from mogr.sae.shards import Activations
from mogr.sae.splicing import LossRecovered, measure_loss_recovered
from mogr.sae.stored import METRICS, StoredSae, read_metrics

MEAN_ROWS = 4096


def examine_saes(folders: Sequence[Path], settings: SaeTrainSettings) -> tuple[list[SaeMetrics], list[str]]:
    """Write each SAE's page and complete its metrics.json. Return the metrics, and notes on whatever is missing.

    A model or data that cannot be loaded is no error, since the SAEs are sound without them. An SAE whose loss has
    been measured is left as it is.

    Args:
        folders: The folders of the trained SAEs.
        settings: The settings that they were trained with.
    """
    metrics = {folder: read_metrics(folder) for folder in folders}
    unmeasured = [folder for folder in folders if not metrics[folder].loss_prompts]
    activations, loaded, notes = Activations.read(settings.activations), None, []
    if unmeasured and settings.load_model:
        try:
            loaded = reopen_model(activations, settings.model, settings.device)
        except MogrError as error:
            notes.append(
                f"The loss recovered and the promoted tokens are missing, because the model could not be loaded: "
                f"{error}. To add them, run `mogr sae train` again with --model. It will not train again."
            )
    for folder in unmeasured:
        stored = StoredSae.read(folder)
        stored.sae.to(pick_device(settings.device))
        with loaded.at_strength() if loaded else nullcontext(), console.status(f"Examining layer {stored.layer}"):
            listed, examples, page_notes = describe_features(stored, activations, loaded.backbone if loaded else None)
            write_page(folder, listed, examples, page_notes)
            notes += page_notes
            if not loaded:
                continue
            try:
                loss = _loss_recovered(loaded, stored, activations, settings)
            except MogrError as error:
                notes.append(
                    f"The loss recovered is missing, because the held-out items could not be run: {error}. If the data "
                    "has moved, run `mogr sae train` again with --data. It will not train again."
                )
                continue
        metrics[folder] = replace(metrics[folder], **loss._asdict())
        write_json(folder / METRICS, asdict(metrics[folder]))
    return list(metrics.values()), list(dict.fromkeys(notes))


def _loss_recovered(
    loaded: LoadedModel, stored: StoredSae, activations: Activations, settings: SaeTrainSettings
) -> LossRecovered:
    dataset = ActivationDataset(activations, stored.layer, settings.held_out, settings.seed)
    total, rows = torch.zeros(activations.width, dtype=torch.float64), 0
    for batch in dataset.held_out(MEAN_ROWS):
        total, rows = total + batch.double().sum(0), rows + len(batch)
    backbone, collected = loaded.backbone, loaded.settings
    queries = held_out_queries(collected, settings.data, dataset, settings.loss_prompts)
    windows = (collection_prompts(backbone, window, collected.prompt) for window in queries)
    mean = (total / rows).float()
    return measure_loss_recovered(backbone, stored.sae, stored.layer, collected.positions, mean, windows)
