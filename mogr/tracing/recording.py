"""Runs one prompt, and keeps what is needed to run parts of it again or to patch them into another."""

import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from mogr.errors import MogrError
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.tracing.blocks import IN_ORDER, activation, attention_kernel, attention_layers, head_count
from mogr.tracing.patching import can_cache_prefix

TAKE_ANY_MASK = ("sdpa", "eager")
"""The implementations of attention that can block any pair of tokens. Flash attention cannot."""


class RecordedPass:
    """One unedited pass over one prompt.

    Args:
        stream: The model's residual stream.
        prompt: The prompt to run.
        components: The activations to keep beside the residual, which are any of `attention`, `mlp` and `heads`.
        metric: A function from the options' logits to one number. If it is given, a backward pass finds its gradient
            with respect to every head's output.
    """

    def __init__(
        self,
        stream: ResidualStream,
        prompt: Prompt,
        components: Collection[str] = (),
        metric: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        if not prompt.letter_ids:
            raise MogrError("knockouts and patches read an option's letter or number, and this template has neither")
        self.stream = stream
        self.prompt = prompt
        self.block_inputs: list[Tensor] = []
        """What each block was given, with shape [1, tokens, d]."""
        self.block_arguments: list[dict[str, Any]] = []
        """Each block's other arguments, such as its mask and the rotary embeddings."""
        wanted = {"residual", *components, *(["heads"] if metric else [])}
        self.activations: dict[str, dict[int, Tensor]] = {name: {} for name in IN_ORDER if name in wanted}
        """For each component and layer, a tensor with shape [tokens, width]."""
        self.head_gradients: dict[int, Tensor] = {}

        with attention_kernel(stream.backbone, *TAKE_ANY_MASK), torch.set_grad_enabled(metric is not None):
            inputs = dict(next(stream.backbone.batches([prompt], share=False)).inputs)
            self.cache = DynamicCache() if can_cache_prefix(stream.backbone, inputs) else None
            """Every token's keys and values, or None if the model cannot resume a prompt from them."""
            if metric:
                inputs["inputs_embeds"] = self._embeddings(inputs).detach().requires_grad_()
            logits = self.option_logits(self._run(inputs))[0]
            if metric:
                heads = self.activations["heads"]
                gradients = torch.autograd.grad(metric(logits), list(heads.values()))
                self.head_gradients = {layer: gradient[0] for layer, gradient in zip(heads, gradients, strict=True)}
        self.logits = logits.detach()
        """The options' logits, on the model's device."""
        for by_layer in self.activations.values():
            by_layer.update({layer: found.detach().view(len(prompt), -1) for layer, found in by_layer.items()})

    def option_logits(self, residuals: Tensor) -> Tensor:
        """Turn the last block's outputs at the last token, [rows, d], into logits with shape [rows, options]."""
        return self.stream.backbone.head.precise(self.stream.norm(residuals), self.prompt.letter_ids)

    def head_attribution(self, source: "RecordedPass", tokens: Collection[int]) -> Tensor:
        """Estimate how the metric would change if one head's output at these tokens were taken from `source`.

        This is attribution patching: the change in the head's output, times the metric's gradient. The result has
        shape [layers, heads], and is 0 in a layer without attention.
        """
        found = self.logits.new_zeros(self.stream.depth, head_count(self.stream))
        index = torch.tensor(list(tokens), device=found.device)
        for layer, gradient in self.head_gradients.items():
            change = source.activations["heads"][layer].float() - self.activations["heads"][layer]
            found[layer] = (change * gradient)[index].view(len(index), found.shape[1], -1).sum((0, 2))
        return found.cpu()

    def _embeddings(self, inputs: dict[str, Any]) -> Tensor:
        """Return the decoder's input as embeddings. A model with cross-attention gives it token ids instead."""
        if "input_ids" in inputs:
            return self.stream.backbone.decoder.get_input_embeddings()(inputs.pop("input_ids"))
        return inputs["inputs_embeds"]

    def _run(self, inputs: dict[str, Any]) -> Tensor:
        stream, with_heads = self.stream, attention_layers(self.stream)
        with stream.model.trace(**inputs, cache=self.cache, use_cache=self.cache is not None):
            for layer, block in enumerate(stream.backbone.decoder.layers):
                positional, named = stream.model.layers[layer].inputs
                names = _parameter_names(type(block).forward)
                arguments = dict(zip(names, positional, strict=False), **named)
                self.block_inputs.append(arguments.pop(names[0]))
                self.block_arguments.append(arguments)
                for component, by_layer in self.activations.items():
                    if component != "heads" or layer in with_heads:
                        by_layer[layer] = activation(stream, component, layer)
        return self.activations["residual"][stream.depth - 1][:, -1]


@cache
def _parameter_names(forward: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]
