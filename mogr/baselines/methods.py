"""The ways of answering that `mogr compare` sets side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import torch
from sklearn.pipeline import Pipeline
from torch import Tensor

from mogr.data.item import Item
from mogr.evaluation.distraction import is_distracted
from mogr.evaluation.replies import read_choice
from mogr.evaluation.scoring import predict_window
from mogr.models.adapter import Adapter
from mogr.models.backbone import Backbone
from mogr.models.conditions import Query, unseen
from mogr.models.generation import Continuation, generate
from mogr.tracing.recording import RecordedPass
from mogr.tracing.span_edits import Knockout, run_edits
from mogr.tracing.sweeps import window_size
from mogr.tracing.tracer import Edit, Tracer

INSTRUCTION = "The caption may be beside the point, and where it disagrees with the image, trust the image."
REASON_FIRST = "Reason in a few short sentences. Then end with a line that reads Answer: and one {label}."
LETTER_TOKENS = 16
"""The longest reply to the second request, which is for the bare letter."""
MUS = (0.1, 0.25, 0.5, 1.0, 2.0, 3.0)
ALPHAS = (0.4, 0.6, 0.8, 1.0)
"""The values of M3ID's two settings that are tried. `contrasted` says what they mean."""
KNOCKOUT_TARGETS = ("last", "question", "options", "image")

Setting = dict[str, Any]
Picks = list[list[int | None]]
"""[query][setting]: the option that is picked, or None for an unreadable reply."""


@dataclass(frozen=True)
class Method:
    """The base model left alone. Every other method of answering is a subclass."""

    backbone: Backbone
    conditions: ClassVar[tuple[str, ...]] = ("v", "t", "vt")
    """The conditions that the method acts under. Under the others it answers as the base model does."""
    held_to_budget: ClassVar[bool] = True
    """Whether its setting must keep within the accuracy budget. If not, the one with the least v-distraction wins."""

    @property
    def settings(self) -> list[Setting]:
        """The settings to choose from on the selection data, weakest first."""
        return [{}]

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return the option that the method picks for each query under each setting.

        Args:
            queries: The items to answer, each with its condition.
            settings: Some of the method's `settings`.
        """
        return [[row.predicted] for row in predict_window(self.backbone, queries)]


@dataclass(frozen=True)
class Vector(Method):
    """The model with a robustness vector, at one of the strengths in `grid`."""

    adapter: Adapter
    grid: Sequence[float]

    @property
    def settings(self) -> list[Setting]:
        """One setting for each strength."""
        return [{"w": w} for w in self.grid]

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return each query's pick at each of the strengths in `settings`."""
        picks: Picks = [[] for _ in queries]
        for setting in settings:
            with self.adapter.at(setting["w"]):
                for own, row in zip(picks, predict_window(self.backbone, queries), strict=True):
                    own.append(row.predicted)
        return picks


class Instruction(Method):
    """The prompt gains a sentence that tells the model to trust the image over the caption."""

    conditions = ("vt",)

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return each query's pick, with the instruction added to its hint, or to its question if no hint is shown."""
        return super().answer([(self._instructed(item), "vt") for item, _ in queries], settings)

    def _instructed(self, item: Item) -> Item:
        if self.backbone.layout.shows_hint:
            return replace(item, hint=f"{item.hint or ''} {INSTRUCTION}".lstrip())
        return replace(item, question=f"{INSTRUCTION} {item.question}")


@dataclass(frozen=True)
class ChainOfThought(Method):
    """The model reasons first. Where its reply picks no one option, it is asked once more, for the bare letter."""

    max_tokens: int

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return the option that each query's written reply picks, or None if it picks none."""
        request = REASON_FIRST.format(label=self.backbone.layout.labels.removesuffix("s"))
        replies = generate(self.backbone, self.backbone.prompts(queries, open_request=request), self.max_tokens)
        picks = list(map(self._picked, queries, replies))
        if unclear := [at for at, pick in enumerate(picks) if pick is None]:
            asked, said = [queries[at] for at in unclear], [replies[at].text for at in unclear]
            again = self.backbone.prompts(asked, open_request=request, replies=said)
            for at, reply in zip(unclear, generate(self.backbone, again, LETTER_TOKENS), strict=True):
                picks[at] = self._picked(queries[at], reply)
        return [[pick] for pick in picks]

    def _picked(self, query: Query, reply: Continuation) -> int | None:
        return read_choice(reply.text, query[0].options, cut_off=reply.cut_off, labels=self.backbone.layout.labels)


class ContrastiveDecoding(Method):
    """M3ID. Where the model is unsure, its logits are moved away from those that it has without the image."""

    conditions = ("v", "vt")

    @property
    def settings(self) -> list[Setting]:
        """First the setting that changes nothing, and then every pair of mu and alpha."""
        return [{"mu": 0.0, "alpha": 0.0}, *({"mu": mu, "alpha": alpha} for mu, alpha in product(MUS, ALPHAS))]

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return each query's pick under each setting, from one pass with the image and one without."""
        without_image = [(item if condition == "vt" else unseen(item), "t") for item, condition in queries]
        logits = [torch.tensor(row.logits) for row in predict_window(self.backbone, [*queries, *without_image])]
        return [
            [int(contrasted(seen, without, **setting).argmax()) for setting in settings]
            for seen, without in zip(logits[: len(queries)], logits[len(queries) :], strict=True)
        ]


def contrasted(seen: Tensor, without: Tensor, mu: float, alpha: float) -> Tensor:
    """Return the options' logits as M3ID changes them.

    Args:
        seen: The logits with the image.
        without: The logits without it.
        mu: How far to move them, as a multiple of the difference between the two.
        alpha: They are moved only if the likeliest option's probability is below this. With 1 they always are.
    """
    # In float32 a sure answer's probability rounds to 1, and alpha = 1 means always.
    return seen + mu * (seen - without) if alpha >= 1 or seen.softmax(-1).max() < alpha else seen


@dataclass(frozen=True)
class Patch(Method):
    """Activation patching. The last token's residual from an item's `v` pass is put into its `vt` pass."""

    tracer: Tracer
    layers: Sequence[int]
    gates: dict[int, Pipeline] | None = None
    """For each layer, the classifier that tells from the `vt` residual which items to patch."""
    oracle: bool = False
    """Whether only the distracted items are patched, which takes knowing the right answers."""
    conditions = ("vt",)

    @property
    def settings(self) -> list[Setting]:
        """One setting for each layer."""
        return [{"layer": layer} for layer in self.layers]

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return each query's pick with the patch at each of the layers in `settings`."""
        items, layers = [item for item, _ in queries], [setting["layer"] for setting in settings]
        source_activations = self.tracer.residuals(items, "v", [*layers, -1])
        edits = [self._edit(layer, source_activations[:, at]) for at, layer in enumerate(layers)]
        picks = self.tracer.edit_many(items, "vt", [*edits, Edit(-1, lambda own, _: own)]).argmax(-1)
        patched, plain = picks[:, :-1], picks[:, -1]
        if self.oracle:
            alone = self.tracer.lens(items, source_activations[:, -1]).argmax(-1)
            answers = zip(items, alone.tolist(), plain.tolist(), strict=True)
            # The patch comes from the image alone, so only a vision item is given one.
            distracted = [item.label == "vision" and is_distracted(item, v, vt) for item, v, vt in answers]
            patched = torch.where(torch.tensor(distracted)[:, None], patched, plain[:, None])
        return patched.tolist()

    def _edit(self, layer: int, source_activations: Tensor) -> Edit:
        def function(own: Tensor, indices: list[int]) -> Tensor:
            if not self.gates:
                return source_activations[indices]
            gated = torch.from_numpy(self.gates[layer].predict(own.numpy()))
            return torch.where(gated[:, None], source_activations[indices], own)

        return Edit(layer, function)


@dataclass(frozen=True)
class AttentionKnockout(Method):
    """One span's tokens cannot attend to the caption in a range of layers, whether or not the item needs the caption.

    The budget would only pick a knockout that does nothing, so the best one is tested, to show what it costs.
    """

    tracer: Tracer
    window: int | None = None
    """The number of layers in a range. By default it is a third of the depth."""
    conditions = ("vt",)
    held_to_budget = False

    @property
    def settings(self) -> list[Setting]:
        """Each target in windows that overlap by half, and then in all the layers."""
        depth, size = self.tracer.depth, window_size(self.tracer.stream, self.window)
        firsts = [*range(0, depth - size, max(1, size // 2)), depth - size]
        ranges = dict.fromkeys([*((first, first + size - 1) for first in firsts), (0, depth - 1)])
        return [
            {"target": target, "first layer": first, "last layer": last}
            for (first, last), target in product(ranges, KNOCKOUT_TARGETS)
        ]

    def answer(self, queries: list[Query], settings: Sequence[Setting]) -> Picks:
        """Return each query's pick under each of the knockouts in `settings`."""
        layers = [
            tuple(layer for layer in self.tracer.attention_layers if each["first layer"] <= layer <= each["last layer"])
            for each in settings
        ]
        picks = []
        for prompt in self.backbone.prompts(queries):
            spans = {name: tuple(tokens.tolist()) for name, tokens in prompt.span_indices.items()}
            edits = [
                Knockout(spans.get(each["target"], ()), own, spans.get("caption", ()))
                for each, own in zip(settings, layers, strict=True)
            ]
            picks.append(run_edits(RecordedPass(self.tracer.stream, prompt), edits).argmax(-1).tolist())
        return picks
