"""Measures a newly trained SAE, and writes it with a record of where it came from."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sae_lens import TopKSAE
from torch import Tensor

from mogr.paths import write_json
from mogr.runs.processes import process_group
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.quality import measure_quality
from mogr.sae.results import SaeMetrics
from mogr.sae.stored import METRICS, write_sae


def measure_and_save(
    sae: TopKSAE, data: SaeDataModule, folder: Path, recipe: dict[str, Any]
) -> tuple[SaeMetrics, Tensor]:
    """Write the SAE's folder, and return its held-out metrics and the share of rows on which each feature fires.

    Args:
        sae: The trained SAE, which takes residuals as they are.
        data: The data module that it was trained on.
        folder: The folder to write.
        recipe: The module's own training settings, to which the data module's are added.
    """
    quality = measure_quality(sae, data.held_out_batches())
    metrics = SaeMetrics(
        quality.fvu, quality.alive, quality.rows, data.dataset.training_rows, sae.cfg.d_sae, recipe["steps"]
    )
    metadata = dict(data.activations.metadata)
    blocks = metadata.pop("blocks", "layers")
    metadata |= {
        "hook_layer": data.layer,
        "hook_name": f"blocks.{data.layer}.hook_resid_post",
        "hf_hook_name": f"{blocks}.{data.layer}",
        "training": asdict(data.settings) | recipe,
    }
    if data.writes:
        write_sae(sae, folder, quality.density, **metadata)
        write_json(folder / METRICS, asdict(metrics))
    process_group().wait()  # No process may record the layer as finished before it is written.
    return metrics, quality.density
