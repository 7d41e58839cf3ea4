"""Finds the attention, the heads and the MLP within a decoder's blocks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream

MODULE_NAMES = {"attention": ("self_attn", "linear_attn", "cross_attn"), "mlp": ("mlp", "feed_forward")}
IN_ORDER = ("heads", "attention", "mlp", "residual")
"""A block's activations, in the order in which it computes them. nnsight must be asked for them in that order."""


def attention_layers(stream: ResidualStream) -> list[int]:
    """Return the layers in which the tokens attend to each other. Qwen3.5's recurrent layers are not among them."""
    return [layer for layer, block in enumerate(stream.backbone.decoder.layers) if hasattr(block, "self_attn")]


def require_attention(stream: ResidualStream, layers: Sequence[int]) -> None:
    """Raise a `MogrError` if any of these layers has no attention between the tokens."""
    having = attention_layers(stream)
    if lacking := sorted(set(layers) - set(having)):
        raise MogrError(
            f"layer {lacking[0]} of {stream.backbone.name} has no attention between the tokens: "
            f"the layers that have it are {', '.join(map(str, having))}"
        )


def head_count(stream: ResidualStream) -> int:
    """Return the number of attention heads in a layer."""
    return stream.backbone.model.config.get_text_config().num_attention_heads


def activation(stream: ResidualStream, component: str, layer: int) -> Tensor:
    """Return one of a block's activations, to read or write inside an nnsight trace.

    Args:
        stream: The model's residual stream.
        component: `residual` for the block's output, `attention` or `mlp` for the output of that module, or `heads`
            for the heads' outputs side by side, before the attention's output projection mixes them.
        layer: The block's number.
    """
    if component == "residual":
        return stream.output(layer)
    block = stream.model.layers[layer]
    if component == "heads":
        return _child(stream, block.self_attn, ("o_proj", "out_proj")).input
    output = _child(stream, block, MODULE_NAMES[component]).output
    return output[0] if isinstance(output, tuple) else output


def _child(stream: ResidualStream, parent: Any, names: Sequence[str]) -> Any:
    for name in names:
        if hasattr(parent, name):
            return getattr(parent, name)
    raise MogrError(f"mogr cannot find a module called {' or '.join(names)} in the blocks of {stream.backbone.name}")


@contextmanager
def attention_kernel(backbone: Backbone, *suitable: str) -> Iterator[None]:
    """Inside this block, the decoder uses one of the named implementations of attention. It keeps its own if it can."""
    configs = [backbone.decoder.config, backbone.model.config.get_text_config()]
    before = [config._attn_implementation for config in configs]
    try:
        for config, own in zip(configs, before, strict=True):
            config._attn_implementation = own if own in suitable else suitable[0]
        yield
    finally:
        for config, own in zip(configs, before, strict=True):
            config._attn_implementation = own


@torch.no_grad()
def attention_weights(
    stream: ResidualStream, prompt: Prompt, layers: Sequence[int], keep: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return what `keep` makes of each layer's attention weights, with shape [layers, ...], in float32 on the CPU.

    Args:
        stream: The model's residual stream.
        prompt: The prompt to run.
        layers: The layers to read. One without attention is refused.
        keep: Takes one layer's weights, with shape [heads, tokens, tokens], and returns the part that is wanted.
    """
    require_attention(stream, layers)
    found: dict[int, Tensor] = {}
    with attention_kernel(stream.backbone, "eager"):  # The fused kernels never form the weights.
        batch = next(stream.backbone.batches([prompt], share=False))
        with stream.model.trace(**batch.inputs, use_cache=False) as tracer:
            for layer in sorted(set(layers)):
                found[layer] = keep(stream.model.layers[layer].self_attn.output[1][0]).cpu()
            tracer.stop()
    return torch.stack([found[layer] for layer in layers]).float()
