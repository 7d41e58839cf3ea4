"""Every command, on small random-weight models and a few drawn items."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.diagnostics.random_models import save_random_matcher, save_random_sentence_encoder
from mogr.paths import write_json_lines

ITEMS = 24

Job = tuple[str, Callable[[], object]]
"""A name, and the work."""


def write_questions(folder: Path) -> Path:
    """Write the drawn items that the commands are run on, and return their file."""
    return write_items(draw_pool(ITEMS), folder / "questions", copy_media=True)


def model_commands(model: Path, data: Path, folder: Path, device: str) -> Iterator[Job]:
    """Yield the commands that depend on the model's architecture, in an order in which each has its inputs."""
    given: dict[str, Any] = {"model": str(model), "answer_prefix": "", "device": device, "data": str(data)}
    adapter = str(folder / "train-vector" / "adapter")
    jobs: dict[str, Callable[..., object]] = {
        "train-vector": partial(mogr.train_vector, **given, epochs=1, w_grid=[1]),
        "evaluate": partial(mogr.evaluate, **given, adapter=adapter),
        "export": partial(mogr.export, adapter=adapter, w=0.5, merge=True, model=str(model)),
        "compare": partial(mogr.compare, **given, adapter=adapter, w=1, reply_tokens=4),
        "trace": partial(mogr.trace, **given),
        "flow": partial(mogr.flow, **given, sources="caption", limit=8),
        "intervene": partial(mogr.intervene, **given),
        "sae collect": partial(mogr.sae_collect, **given, layers=[1], positions="all"),
    }
    return _into(folder, jobs)


def other_commands(model: Path, data: Path, folder: Path, device: str) -> Iterator[Job]:
    """Yield the remaining commands. They read what `model_commands` wrote into the same folder."""
    vlm: dict[str, Any] = {"model": str(model), "device": device}
    scored: dict[str, Any] = vlm | {"answer_prefix": ""}
    questions = str(data)
    matcher, encoder = (
        str(save_random_matcher(folder / "matcher")),
        str(save_random_sentence_encoder(folder / "encoder")),
    )
    vision = [item for item in mogr.load_items(data=questions) if item.label == "vision"]
    bare = [replace(item, caption=None, adv_caption=None, extra={}) for item in vision]
    uncaptioned = str(write_items(bare, folder / "uncaptioned", copy_media=False))
    pairs = str(folder / "pairs.jsonl")
    write_json_lines(
        Path(pairs), [{"image": str(item.image and item.image.path), "caption": item.caption} for item in vision[:4]]
    )
    writer: dict[str, Any] = vlm | {"reply_tokens": 4, "rounds": 1, "limit": 4}
    jobs: dict[str, Callable[..., object]] = {
        "sae train": partial(
            mogr.sae_train, activations=str(folder / "sae-collect"), device=device, steps=4, batch_size=64
        ),
        "sae features": partial(
            mogr.sae_features, saes=str(folder / "sae-train"), activations=str(folder / "sae-collect"), device=device
        ),
        "sae release": partial(mogr.sae_release, saes=str(folder / "sae-train")),
        "audit": partial(mogr.audit, **scored, data=uncaptioned, matcher=matcher),
        "debias": partial(
            mogr.debias,
            **scored,
            data=uncaptioned,
            matcher=matcher,
            encoder=encoder,
            candidates="mined",
            judge_model=str(model),
            judge_settings={"answer_prefix": ""},
            paraphrase=1.0,
        ),
        "convert": partial(mogr.convert, data=questions),
        "pool draw": partial(mogr.pool_draw, size=4),
        "pool placebo": partial(mogr.pool_placebo, data=questions),
        "pool retrieve": partial(
            mogr.pool_retrieve, **vlm, data=uncaptioned, corpus=pairs, encoder=encoder, judge=False
        ),
        "pool certify": partial(mogr.pool_certify, **scored, data=questions),
        "pool generate": partial(mogr.pool_generate, **writer, data=pairs),
        "pool adversarial": partial(mogr.pool_adversarial, **writer, data=uncaptioned),
        "study": partial(mogr.study, [str(folder / "evaluate"), str(folder / "trace")]),
    }
    return _into(folder, jobs)


def _into(folder: Path, jobs: dict[str, Callable[..., object]]) -> Iterator[Job]:
    return ((name, partial(job, out=str(folder / name.replace(" ", "-")))) for name, job in jobs.items())
