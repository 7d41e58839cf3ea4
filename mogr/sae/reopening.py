"""Opens again the model and the data that some activations were collected from."""

import os
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from mogr.data.pool import Pool
from mogr.data.webdataset import SUFFIXES
from mogr.errors import MogrError
from mogr.evaluation.loaded_model import LoadedModel
from mogr.evaluation.scoring import queries_for
from mogr.models.conditions import Query
from mogr.runs.folder import RECORD, read_record
from mogr.sae.collection import load_for_collection
from mogr.sae.config import SaeCollectSettings
from mogr.sae.dataset import ActivationDataset
from mogr.sae.shards import WORKING_FOLDER, Activations
from mogr.sae.sources import open_sources

PATHS = ("model", "adapter", "data", "more_data", "questions", "media_root", "template")
NOT_CARRIED_OVER = ("out", "overwrite", "devices", "batch_tokens")


def reopen_model(activations: Activations, model: str | None, device: str | None) -> LoadedModel:
    """Load the model as `mogr sae collect` had it, with its prompt, its image settings and its adapter.

    Args:
        activations: What it collected.
        model: Where the model is now, or None to look where it was.
        device: The device to load it on, or None for the best one.
    """
    record = read_record(activations.folder)
    if record.get("command") != "sae collect":
        raise MogrError(f"{activations.folder} has no {RECORD} of `mogr sae collect`, which would name the model")
    known = {setting.name for setting in fields(SaeCollectSettings)} - set(NOT_CARRIED_OVER)
    given = {name: value for name, value in record["settings"].items() if name in known}
    given |= {name: _found_from(record.get(WORKING_FOLDER, "."), given.get(name)) for name in known & set(PATHS)}
    given |= {"device": device, "skip_broken": True} | ({"model": model, "revision": None} if model else {})
    loaded = load_for_collection(SaeCollectSettings(**given), Pool(name="", format="", items=[]))

    backbone, metadata = loaded.backbone, activations.metadata
    if backbone.fingerprint != metadata["model_fingerprint"]:
        raise MogrError(f"the weights of {backbone.name} are not those that the activations came from")
    if not model and backbone.revision != metadata["model_revision"]:
        raise MogrError(f"the files of {backbone.name} are not those that the activations came from")
    if loaded.provenance.get("adapter_hash") != metadata["adapter_hash"]:
        raise MogrError(f"the adapter {given['adapter']} has changed since the activations were collected")
    return loaded


def held_out_queries(
    settings: SaeCollectSettings, data: str | None, dataset: ActivationDataset, most: int
) -> Iterator[list[Query]]:
    """Yield the first held-out queries, a few at a time. The sources take turns, and are read no further than needed.

    Args:
        settings: The settings that the activations were collected with.
        data: Where the first source is now, or None to look where it was.
        dataset: The split of their rows.
        most: The most queries to yield in all.
    """
    sources = open_sources(replace(settings, data=data or settings.data))
    for window in filter(None, chain.from_iterable(zip_longest(*(source.windows() for source in sources)))):
        items, groups, _ = window()
        held = [item for item, out in zip(items, dataset.holds_out(groups), strict=True) if out]
        if queries := queries_for(held, settings.conditions)[:most]:
            yield queries
        most -= len(queries)
        if not most:
            return


def _found_from(folder: str, value: Any) -> Any:
    """Return a setting with any path in it made to start from `folder`. A name, such as a hub id, stays as it is."""
    if isinstance(value, list):
        return [_found_from(folder, each) for each in value]
    if not value or value == "drawn":
        return value
    path = Path(folder, Path(value).expanduser())
    # A template's source can be too long for a path, which `os.access` takes calmly. Shards may be named by a pattern.
    return str(path) if os.access(path, os.F_OK) or value.lower().endswith(SUFFIXES) else value
