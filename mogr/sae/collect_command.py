"""The command `mogr sae collect`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from mogr.config import takes
from mogr.data.item import Item
from mogr.data.pool import Pool, Skipped
from mogr.errors import MogrError
from mogr.evaluation.loaded_model import LoadedModel
from mogr.evaluation.scoring import queries_for
from mogr.models.residuals import ResidualStream, chosen_layers
from mogr.paths import public_name
from mogr.progress import console
from mogr.runs.folder import open_run
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.sae.collection import Collector, load_for_collection
from mogr.sae.config import SaeCollectSettings
from mogr.sae.shards import MANIFEST, SHARDS, WORKING_FOLDER, Activations
from mogr.sae.sources import Window, joint_digest, open_sources

SKIPPED = "skipped.jsonl"
RECORDED_SETTINGS = ("prompt", "conditions", "positions", "answer_prefix", "image_settings", "dtype", "frames")


@dataclass(frozen=True)
class Collection:
    """What `mogr.sae_collect` returns."""

    rows: int
    """The number of residuals that were stored for each layer."""
    prompts: int
    skipped: list[Skipped]
    """The broken rows that `skip_broken` left out."""
    notes: list[str]
    out: Path
    """The folder of shards, which `mogr.sae_train` takes as `activations`."""


@takes(SaeCollectSettings)
@on_devices
def sae_collect(settings: SaeCollectSettings) -> Collection:
    """Store a model's residuals on image-caption pairs or questions, at several layers, for training SAEs."""
    sources = open_sources(settings)
    questions = [source.pool for source in sources if not source.holds_pairs]
    first, windows = _first_items(chain.from_iterable(source.windows() for source in sources), settings.data)
    # A stream cannot be hashed in advance: the run is known by its first items, and each shard checks its own.
    loaded = load_for_collection(settings, Pool(name=settings.data, format="", items=first))
    backbone, stream = loaded.backbone, ResidualStream(loaded.backbone)
    layers = chosen_layers(stream, settings.layers)
    for pool in questions:
        backbone.check(queries_for(pool.items, settings.conditions))

    record = replace(loaded.settings, layers=layers, skip_broken=False)  # Skipping may be turned on when resuming.
    provenance, outputs = loaded.provenance | {WORKING_FOLDER: str(Path.cwd())}, (MANIFEST, SHARDS, SKIPPED)
    with open_run("sae collect", record, outputs=outputs, provenance=provenance, may_change=[WORKING_FOLDER]) as run:
        collector, seen, prompts, skipped = Collector(stream, layers, settings, run.folder), 0, 0, []
        with loaded.at_strength(), console.status("Collecting") as status:
            for window in collector.collect(windows):
                seen, prompts = seen + window.items, prompts + window.prompts
                skipped += window.skipped
                status.update(f"Collecting: {prompts:,} prompts")
        metadata = _metadata(loaded, prompts, any(source.holds_pairs for source in sources))
        metadata["data_hash"] = joint_digest(collector.digests)
        if process_group().is_global_zero:
            Activations(run.folder, layers, backbone.width, collector.shard_rows, metadata).write()
        run.write_lines(SKIPPED, (row._asdict() for row in skipped))

    rows, notes = sum(collector.shard_rows), [note for pool in questions for note in pool.notes]
    if missed := seen * len(settings.conditions) - prompts:
        notes.append(f"Left out {missed:,} prompts whose items lack the caption or image for their condition.")
    if skipped:
        notes.append(f"Left out {len(skipped):,} broken rows, which {run.folder / SKIPPED} lists.")
    print(*notes, f"Wrote {rows:,} rows for each layer, from {prompts:,} prompts, to {run.folder}", sep="\n")
    return Collection(rows, prompts, skipped, notes, run.folder)


def _first_items(windows: Iterator[Window], data: str) -> tuple[list[Item], Iterator[Window]]:
    """Return the items of the first window that has any, and all the windows."""
    read, skipped = [], []
    for window in windows:
        read.append(cache(window))
        items, _, broken = read[-1]()
        if items:
            return items, chain(read, windows)
        skipped += broken
    raise MogrError(f"{data} has no usable row: {': '.join(skipped[0]) if skipped else 'it is empty'}")


def _metadata(loaded: LoadedModel, prompts: int, has_pairs: bool) -> dict[str, Any]:
    """Return what the SAEs will record of their data. It gets published, so local paths keep only their last part."""
    settings, backbone = loaded.settings, loaded.backbone
    borrowed = has_pairs and settings.prompt == "question"
    metadata = {
        "model_name": public_name(backbone.name),
        "model_revision": backbone.revision,
        "model_fingerprint": backbone.fingerprint,
        "blocks": next(name for name, module in backbone.model.named_modules() if module is backbone.decoder.layers),
        "adapter": settings.adapter and f"{public_name(settings.adapter)} at w = {settings.w:g}",
        "adapter_hash": loaded.provenance.get("adapter_hash"),
        "dataset_path": ", ".join(map(public_name, [settings.data, *(settings.more_data or ())])),
        "questions": public_name(settings.questions) if borrowed else None,
        "prompts": prompts,
    } | {name: getattr(settings, name) for name in RECORDED_SETTINGS}
    # Stored manifests have no such key, and `sae train` would take its arrival on a rerun for changed activations.
    if settings.quantize:
        metadata["quantize"] = settings.quantize
    if layout := loaded.provenance.get("layout"):  # Its words, like those of a system prompt, are the user's own.
        metadata["layout"] = public_name(backbone.layout.name)
        metadata["layout_hash"] = joint_digest([json.dumps(layout)])
    return metadata
