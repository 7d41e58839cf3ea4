"""The command `mogr sae collect`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from mogr.config import takes
from mogr.data.config import DataSettings
from mogr.data.item import Item
from mogr.data.pairs import Pair, stream_pairs, usable
from mogr.data.pool import Skipped, digest_items
from mogr.errors import MogrError
from mogr.evaluation.loaded_model import LoadedModel, load_model
from mogr.evaluation.scoring import queries_for
from mogr.models.residuals import ResidualStream, chosen_layers
from mogr.paths import public_name
from mogr.progress import console
from mogr.runs.folder import open_run
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.sae.collection import Collector, ReadOnlyCache, in_windows, joint_digest, with_questions
from mogr.sae.config import SaeCollectSettings
from mogr.sae.shards import MANIFEST, SHARDS, Activations

SKIPPED = "skipped.jsonl"
RECORDED_SETTINGS = ("prompt", "conditions", "positions", "answer_prefix", "image_settings", "dtype", "frames")


@dataclass(frozen=True)
class Collection:
    """What `mogr.sae_collect` returns."""

    rows: int
    """The number of residuals that were stored for each layer."""
    prompts: int
    skipped: list[Skipped]
    """The broken pairs that `skip_broken` left out."""
    notes: list[str]
    out: Path
    """The folder of shards, which `mogr.sae_train` takes as `activations`."""


@takes(SaeCollectSettings)
@on_devices
def sae_collect(settings: SaeCollectSettings) -> Collection:
    """Store a model's residuals on image-caption pairs or questions, at several layers, for training SAEs."""
    skipped: list[Skipped] = []
    loaded, items, notes = _load(settings, skipped)
    backbone = loaded.backbone
    layers = chosen_layers(ResidualStream(backbone), settings.layers)
    backbone.encoder.cache = ReadOnlyCache(backbone.encoder.cache.folder, backbone.encoder.cache.max_bytes)
    windows = in_windows(items)
    if not (first := next(windows, None)):
        raise MogrError(f"{settings.data} has no usable pair: {': '.join(skipped[0]) if skipped else 'it is empty'}")

    # A stream cannot be hashed in advance: the run is known by its first items, and each shard checks its own.
    provenance = loaded.provenance | {"data_hash": digest_items(first)}
    record = replace(loaded.settings, layers=layers, skip_broken=False)  # Skipping may be turned on when resuming.
    with open_run("sae collect", record, outputs=(MANIFEST, SHARDS, SKIPPED), provenance=provenance) as run:
        collector, seen, prompts = Collector(backbone, layers, settings, run.folder), 0, 0
        with loaded.at_strength(), console.status("Collecting") as status:
            for window in collector.collect(chain([first], windows)):
                seen, prompts = seen + len(window), prompts + len(queries_for(window, settings.conditions))
                status.update(f"Collecting: {prompts:,} prompts")
        metadata = _metadata(loaded, prompts) | {"data_hash": joint_digest(collector.digests)}
        if process_group().is_global_zero:
            Activations(run.folder, layers, backbone.width, collector.shard_rows, metadata).write()
        run.write_lines(SKIPPED, (row._asdict() for row in skipped))

    rows = sum(collector.shard_rows)
    if missed := seen * len(settings.conditions) - prompts:
        notes.append(f"Left out {missed:,} prompts whose items lack the caption or image for their condition.")
    if skipped:
        notes.append(f"Left out {len(skipped):,} broken pairs, which {run.folder / SKIPPED} lists.")
    print(*notes, f"Wrote {rows:,} rows for each layer, from {prompts:,} prompts, to {run.folder}", sep="\n")
    return Collection(rows, prompts, skipped, notes, run.folder)


def _load(settings: SaeCollectSettings, skipped: list[Skipped]) -> tuple[LoadedModel, Iterator[Item], list[str]]:
    if (pairs := stream_pairs(settings)) is not None:
        own = {setting.name: getattr(settings, setting.name) for setting in fields(DataSettings)}
        with_pool = load_model(replace(settings, **vars(settings.for_source(settings.questions))))
        loaded = replace(
            with_pool, settings=replace(with_pool.settings, **own), pool=replace(with_pool.pool, format="pairs")
        )
        return loaded, _as_items(pairs, with_pool.pool.items, settings, skipped), []
    loaded = load_model(settings)
    if not (queries := queries_for(loaded.pool.items, settings.conditions)):
        raise MogrError(
            f"no item has the caption and image for {', '.join(settings.conditions)}: "
            "choose other --conditions, or supply captions with --add-captions"
        )
    loaded.backbone.check(queries)
    by_media: dict[Any, list[Item]] = {}
    for item in loaded.pool.items:
        by_media.setdefault(item.media, []).append(item)
    return loaded, chain.from_iterable(by_media.values()), list(loaded.pool.notes)


def _as_items(
    pairs: Iterator[Pair | Skipped], questions: Sequence[Item], settings: SaeCollectSettings, skipped: list[Skipped]
) -> Iterator[Item]:
    for number, pair in usable(pairs, skipped if settings.skip_broken else None):
        yield from with_questions(pair, number, questions, settings.questions_per_pair, settings.seed)


def _metadata(loaded: LoadedModel, prompts: int) -> dict[str, Any]:
    """Return what the SAEs will record of their data. It gets published, so local paths keep only their last part."""
    settings, backbone = loaded.settings, loaded.backbone
    borrowed = loaded.pool.format == "pairs" and settings.prompt == "question"
    metadata = {
        "model_name": public_name(backbone.name),
        "model_revision": backbone.revision,
        "model_fingerprint": backbone.fingerprint,
        "blocks": next(name for name, module in backbone.model.named_modules() if module is backbone.decoder.layers),
        "adapter": settings.adapter and f"{public_name(settings.adapter)} at w = {settings.w:g}",
        "adapter_hash": loaded.provenance.get("adapter_hash"),
        "dataset_path": public_name(settings.data),
        "questions": public_name(settings.questions) if borrowed else None,
        "prompts": prompts,
    } | {name: getattr(settings, name) for name in RECORDED_SETTINGS}
    # Stored manifests have no such key, and `sae train` would take its arrival on a rerun for changed activations.
    if settings.quantize:
        metadata["quantize"] = settings.quantize
    return metadata
