"""The one place that knows where a decoder keeps its blocks, and how nnsight reads them."""

from collections.abc import Iterable, Sequence
from typing import Any

import nnsight
import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.presets import PRESETS
from mogr.models.prompt import Prompt

DEPTHS = (0.6, 0.75, 0.9)
"""The default layers, as shares of the depth. They are fixed, so that none is picked for looking good on the data."""


class ResidualStream:
    """Reads a backbone's residual stream. Layer n is the output of block n, counted from 0, before the final norm.

    Args:
        backbone: The model. One whose decoder has no single residual stream is refused.
    """

    def __init__(self, backbone: Backbone) -> None:
        decoder = backbone.decoder
        norms = [child for child in decoder.children() if type(child).__name__.endswith("Norm")]
        if not hasattr(decoder, "layers") or not norms:
            raise MogrError(f"mogr cannot find the blocks and the final norm of {backbone.name}")
        self.backbone = backbone
        self.model: Any = nnsight.NNsight(decoder)
        self.norm = getattr(decoder, "norm", norms[-1])
        self.depth = len(decoder.layers)
        if backbone.model.config.model_type not in {preset.architecture for preset in PRESETS.values()}:
            self._require_one_stream()

    def checked(self, layers: Iterable[int] | None) -> list[int]:
        """Return the layers, counted from 0, or refuse any that the model lacks. None means all, and -1 the last."""
        layers = list(range(self.depth) if layers is None else layers)
        if not layers or not all(-self.depth <= layer < self.depth for layer in layers):
            raise MogrError(f"{self.backbone.name} has layers 0 to {self.depth - 1}, and {layers} were asked for")
        return [layer % self.depth for layer in layers]

    def output(self, layer: int) -> Tensor:
        """Return a layer's output, with shape [rows, tokens, d], to read or write inside an nnsight trace."""
        output = self.model.layers[layer].output
        return output[0] if isinstance(output, tuple) else output

    @torch.no_grad()
    def read(self, batch: Batch, layers: Sequence[int], where: Any, cache: Any = None) -> Tensor:
        """Run a batch as far as the deepest layer, and return its residuals, with shape [..., layers, d].

        Args:
            batch: The prompts to run.
            layers: The layers to read.
            where: An index into the rows and tokens, such as `batch.last`.
            cache: A key-value cache for the pass to fill, if one is wanted.
        """
        found: dict[int, Tensor] = {}
        with self.model.trace(**batch.inputs, cache=cache, use_cache=cache is not None) as tracer:
            for layer in sorted(set(layers)):
                found[layer] = self.output(layer)[where]
            tracer.stop()
        return torch.stack([found[layer] for layer in layers], dim=-2)

    def read_prompts(
        self, prompts: Sequence[Prompt], layers: Sequence[int], all_positions: bool = False
    ) -> list[Tensor]:
        """Return each prompt's residuals at its last token, on the CPU, with shape [layers, d].

        Args:
            prompts: The prompts to run.
            layers: The layers to read.
            all_positions: Whether to read every token, which gives each prompt's tensor the shape [tokens, layers, d].
        """

        def read(batch: Batch) -> Tensor:
            return self.read(batch, layers, slice(None) if all_positions else batch.last).cpu()

        found = self.backbone.map_batches(read, prompts, share=not all_positions)
        return [row[: len(prompt)] for row, prompt in zip(found, prompts, strict=True)] if all_positions else found

    @torch.no_grad()
    def lens(self, residuals: Tensor, count: int) -> Tensor:
        """Apply the final norm and the output layer, and return logits with shape [..., count].

        Args:
            residuals: Residuals from any layer, with shape [..., d].
            count: The number of option letters to read.
        """
        normed = self.norm(residuals.to(self.backbone.device, self.backbone.model.dtype))
        return self.backbone.letter_logits(normed, count).cpu()

    @torch.no_grad()
    def _require_one_stream(self) -> None:
        """Some decoders keep several streams, or do more than a norm after the last block, and the lens would lie."""
        outputs: list[Any] = []
        decoder, tokens = self.backbone.decoder, torch.full((1, 2), 100, device=self.backbone.device)
        with decoder.layers[-1].register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
            final = decoder(input_ids=tokens, use_cache=False).last_hidden_state
        last = [output[0] if isinstance(output, tuple) else output for output in outputs]
        if len(last) != 1 or last[0].shape != final.shape or not torch.equal(self.norm(last[0]), final):
            raise MogrError(
                f"{self.backbone.name} cannot be traced: its final state is not the norm of its last block's output"
            )


def read_residuals(
    backbone: Backbone, prompts: Sequence[Prompt], layers: Sequence[int], all_positions: bool = False
) -> list[Tensor]:
    """Return each prompt's residuals at its last token, on the CPU, with shape [layers, d].

    Args:
        backbone: The model.
        prompts: The prompts to run.
        layers: The layers to read.
        all_positions: Whether to read every token, which gives each prompt's tensor the shape [tokens, layers, d].
    """
    stream = ResidualStream(backbone)
    return stream.read_prompts(prompts, stream.checked(layers), all_positions)


def chosen_layers(stream: ResidualStream, asked: Sequence[int] | None) -> list[int]:
    """Return the layers that were asked for, in order, or by default those at 60%, 75% and 90% of the depth."""
    return sorted(set(stream.checked(asked or [round(depth * (stream.depth - 1)) for depth in DEPTHS])))
