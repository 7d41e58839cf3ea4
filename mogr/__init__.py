"""Measure, trace and train away the shortcuts that vision-language models take on multiple-choice questions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mogr.commands.audit import audit as audit
    from mogr.commands.compare import compare as compare
    from mogr.commands.convert import convert as convert
    from mogr.commands.debias import debias as debias
    from mogr.commands.evaluate import evaluate as evaluate
    from mogr.commands.export import export as export
    from mogr.commands.intervene import intervene as intervene
    from mogr.commands.pool_adversarial import pool_adversarial as pool_adversarial
    from mogr.commands.pool_certify import pool_certify as pool_certify
    from mogr.commands.pool_draw import pool_draw as pool_draw
    from mogr.commands.pool_generate import pool_generate as pool_generate
    from mogr.commands.pool_placebo import pool_placebo as pool_placebo
    from mogr.commands.pool_retrieve import pool_retrieve as pool_retrieve
    from mogr.commands.sae_collect import sae_collect as sae_collect
    from mogr.commands.sae_release import sae_release as sae_release
    from mogr.commands.sae_train import sae_train as sae_train
    from mogr.commands.study import study as study
    from mogr.commands.trace import trace as trace
    from mogr.commands.train_vector import train_vector as train_vector
    from mogr.data.captions import add_captions as add_captions
    from mogr.data.image import Image as Image
    from mogr.data.item import Item as Item
    from mogr.data.load import load_items as load_items
    from mogr.data.video import Video as Video
    from mogr.diagnostics.command import gpu_check as gpu_check
    from mogr.errors import MogrError as MogrError
    from mogr.measure.scoring import score as score
    from mogr.models.adapter import Adapter as Adapter
    from mogr.models.load import load_backbone as load_backbone
    from mogr.tracing.tracer import Tracer as Tracer

# Imported on first use, since torch alone takes seconds.
_HOMES = {
    "audit": "commands.audit",
    "compare": "commands.compare",
    "convert": "commands.convert",
    "debias": "commands.debias",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "train_vector": "commands.train_vector",
    "trace": "commands.trace",
    "intervene": "commands.intervene",
    "sae_collect": "commands.sae_collect",
    "sae_release": "commands.sae_release",
    "sae_train": "commands.sae_train",
    "pool_adversarial": "commands.pool_adversarial",
    "pool_certify": "commands.pool_certify",
    "pool_draw": "commands.pool_draw",
    "pool_generate": "commands.pool_generate",
    "pool_placebo": "commands.pool_placebo",
    "pool_retrieve": "commands.pool_retrieve",
    "study": "commands.study",
    "gpu_check": "diagnostics.command",
    "Tracer": "tracing.tracer",
    "add_captions": "data.captions",
    "Image": "data.image",
    "Item": "data.item",
    "load_items": "data.load",
    "Video": "data.video",
    "MogrError": "errors",
    "score": "measure.scoring",
    "Adapter": "models.adapter",
    "load_backbone": "models.load",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mogr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mogr.{_HOMES[name]}"), name)
