"""Measure, trace and train away the shortcuts that vision-language models take on multiple-choice questions."""

import ast
import importlib
import inspect
import sys
from typing import TYPE_CHECKING, Any

# The one list of mogr's public names. A function from a module whose name ends in "command" is also a command.
if TYPE_CHECKING:
    from mogr.baselines.command import compare as compare
    from mogr.data.captions import add_captions as add_captions
    from mogr.data.command import convert as convert
    from mogr.data.image import Image as Image
    from mogr.data.item import Item as Item
    from mogr.data.load import load_items as load_items
    from mogr.data.video import Video as Video
    from mogr.diagnostics.command import gpu_check as gpu_check
    from mogr.easy_options.audit_command import audit as audit
    from mogr.easy_options.debias_command import debias as debias
    from mogr.errors import MogrError as MogrError
    from mogr.evaluation.command import evaluate as evaluate
    from mogr.evaluation.scoring import score as score
    from mogr.models.adapter import Adapter as Adapter
    from mogr.models.load import load_backbone as load_backbone
    from mogr.pools.adversarial_command import pool_adversarial as pool_adversarial
    from mogr.pools.certify_command import pool_certify as pool_certify
    from mogr.pools.draw_command import pool_draw as pool_draw
    from mogr.pools.generate_command import pool_generate as pool_generate
    from mogr.pools.placebo_command import pool_placebo as pool_placebo
    from mogr.pools.retrieve_command import pool_retrieve as pool_retrieve
    from mogr.sae.collect_command import sae_collect as sae_collect
    from mogr.sae.datamodule import SaeDataModule as SaeDataModule
    from mogr.sae.features_command import sae_features as sae_features
    from mogr.sae.module import SaeModule as SaeModule
    from mogr.sae.release_command import sae_release as sae_release
    from mogr.sae.steering import Steering as Steering
    from mogr.sae.train_command import sae_train as sae_train
    from mogr.studies.command import study as study
    from mogr.tracing.command import trace as trace
    from mogr.tracing.flow_command import flow as flow
    from mogr.tracing.intervene_command import intervene as intervene
    from mogr.tracing.tracer import Tracer as Tracer
    from mogr.vector.command import train_vector as train_vector
    from mogr.vector.data_module import VectorDataModule as VectorDataModule
    from mogr.vector.export_command import export as export
    from mogr.vector.module import VectorModule as VectorModule

_MODULES = {
    alias.name: statement.module
    for statement in ast.walk(ast.parse(inspect.getsource(sys.modules[__name__])))
    if isinstance(statement, ast.ImportFrom) and statement.module and statement.module.startswith("mogr.")
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a public name on its first use, since torch alone takes seconds."""
    if name not in _MODULES:
        raise AttributeError(f"module 'mogr' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
