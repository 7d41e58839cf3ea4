"""Makes all the knockouts and patches of single items, which gives the rows of `flow.jsonl` and `heads.jsonl`."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from mogr.data.item import Item, Label
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.progress import progress_bar
from mogr.runs.journal import Journal
from mogr.runs.processes import process_group
from mogr.tracing.blocks import attention_layers, head_count
from mogr.tracing.config import SPANS, FlowSettings
from mogr.tracing.neutral import DISTRACTOR, has_neutral_prompt, neutral_pass
from mogr.tracing.recording import RecordedPass
from mogr.tracing.span_edits import HeadPatch, SpanEdit, run_edits
from mogr.tracing.sweeps import (
    control_tokens,
    follows,
    layer_patches,
    layer_windows,
    margin,
    right_options,
    sliding_knockouts,
    span_tokens,
    tokens_after_distractor,
    window_size,
)
from mogr.tracing.traces import ByLayer

ITEMS_A_FILE = 8
ARROW = "->"

Head = tuple[int, int]
"""A layer, and the number of a head within it."""


@dataclass(frozen=True)
class ItemFlow:
    """One row of `flow.jsonl`, for an item that is answered correctly from its own modality alone."""

    uid: str
    label: Label
    correct_index: int
    answer_copies: list[int]
    """Other options that repeat the answer's text, and so are right too."""
    distracted: bool
    vt_logits: list[float]
    spans: dict[str, Sequence[int]]
    """Each span's first token, and the one after its last, among the `vt` prompt's tokens."""
    knockout: dict[str, ByLayer]
    """Under `source->target`, the logits when the target cannot attend to the source in a window from that layer on."""
    control: dict[str, ByLayer]
    """The same when as many other tokens are hidden from the target instead."""
    control_size: dict[str, float]
    """How many tokens the control hides, as a share of the knockout's. It is below 1 if the prompt has too few."""
    neutral_logits: list[float] | None
    """The logits with a neutral caption or, for a text item, a grey picture."""
    patch: dict[str, dict[str, ByLayer]]
    """By component and span, the logits when that layer's output there is taken from the neutral pass."""
    head_attribution: list[list[float]] | None
    """By layer and head, the estimated gain in margin if the head's output were taken from the neutral pass."""


@dataclass(frozen=True)
class ItemAblations:
    """One row of `heads.jsonl`, for an item that the heads were not ranked on."""

    uid: str
    sizes: list[int]
    top: list[list[float]]
    """For each size, the logits when that many of the highest-ranked heads are ablated."""
    random: list[list[float]]
    """The same for the first of `random_heads`."""
    random_heads: list[Head]
    single: list[list[float]]
    """For each of the highest-ranked heads, the logits when it alone is ablated."""


def item_flow(stream: ResidualStream, settings: FlowSettings, item: Item, prompt: Prompt) -> ItemFlow:
    """Make every knockout and patch that the settings ask for, on an item's `vt` prompt."""
    right, named = right_options(item), {*settings.sources, *settings.targets}
    tokens = {name: span_tokens(item, prompt, name) for name in prompt.span_indices if name in named}
    with_patches, with_heads = (
        name in settings.techniques and has_neutral_prompt(item) for name in ("patching", "heads")
    )
    recorded = RecordedPass(stream, prompt, metric=partial(margin, right) if with_heads else None)
    source = None
    if with_patches or with_heads:
        components = [*(settings.components if with_patches else ()), *(["heads"] if with_heads else [])]
        source = neutral_pass(stream, item, prompt, settings.neutral_caption, components)

    sweeps: dict[tuple[str, str], Sequence[SpanEdit]] = {}
    control_size = {}
    windows = layer_windows(stream, window_size(stream, settings.window))
    for hidden, target in product(settings.sources, settings.targets) if "knockout" in settings.techniques else ():
        if hidden in tokens and target in tokens and follows(tokens[target], tokens[hidden]):
            pair = hidden + ARROW + target
            others = control_tokens(tokens[hidden], tokens[target], random.Random(f"{settings.seed}/{item.uid}/{pair}"))
            sweeps["knockout", pair] = sliding_knockouts(tokens[hidden], tokens[target], windows)
            sweeps["control", pair] = sliding_knockouts(others, tokens[target], windows)
            control_size[pair] = len(others) / sum(token < tokens[target][-1] for token in tokens[hidden])
    first_changed = span_tokens(item, prompt, DISTRACTOR[item.label])[0]
    for component, span in product(settings.components, settings.targets) if with_patches else ():
        if span in tokens and tokens[span][-1] >= first_changed:  # The two passes agree on the earlier tokens.
            sweeps[component, span] = layer_patches(stream, tokens[span], component)

    logits = run_edits(recorded, [edit for sweep in sweeps.values() for edit in sweep], source)
    unedited = recorded.logits.cpu()
    _require_finite(item, logits, unedited)
    found: dict[str, dict[str, ByLayer]] = {}
    for (kind, name), by_layer in zip(sweeps, logits.view(len(sweeps), stream.depth, len(right)).tolist(), strict=True):
        found.setdefault(kind, {})[name] = by_layer
    attribution = None
    if source and with_heads:
        attribution = recorded.head_attribution(source, tokens_after_distractor(item, prompt))
        _require_finite(item, attribution)
    return ItemFlow(
        uid=item.uid,
        label=item.label,
        correct_index=item.correct_index,
        answer_copies=[option for option, is_right in enumerate(right) if is_right and option != item.correct_index],
        distracted=not item.is_right(int(unedited.argmax())),
        vt_logits=unedited.tolist(),
        spans={name: list(span) for name, span in prompt.spans.items() if name in named or name in SPANS},
        knockout=found.pop("knockout", {}),
        control=found.pop("control", {}),
        control_size=control_size,
        neutral_logits=source.logits.tolist() if source else None,
        patch=found,
        head_attribution=None if attribution is None else attribution.tolist(),
    )


def item_ablations(
    stream: ResidualStream, settings: FlowSettings, ranked: Mapping[str, Sequence[Head]], item: Item, prompt: Prompt
) -> ItemAblations:
    """Ablate the highest-ranked heads on an item's `vt` prompt, and as many others, which are drawn anew for each item.

    Args:
        stream: The model's residual stream.
        settings: They give the neutral caption and the seed.
        ranked: The highest-ranked heads for each label, in order.
        item: The question.
        prompt: Its prompt under `vt`.
    """
    top = tuple(ranked[item.label])
    rest = [head for head in product(attention_layers(stream), range(head_count(stream))) if head not in top]
    drawn = tuple(random.Random(f"{settings.seed}/{item.uid}/heads").sample(rest, len(top)))
    sizes = sorted({min(2**power, len(top)) for power in range(len(top).bit_length() + 1)})
    groups = [*(top[:size] for size in sizes), *(drawn[:size] for size in sizes), *((head,) for head in top)]
    tokens = tokens_after_distractor(item, prompt)
    source = neutral_pass(stream, item, prompt, settings.neutral_caption, ["heads"])
    logits = run_edits(RecordedPass(stream, prompt), [HeadPatch(tokens, heads) for heads in groups], source)
    _require_finite(item, logits)
    of_top, of_drawn, single = (part.tolist() for part in logits.split([len(sizes), len(sizes), len(top)]))
    return ItemAblations(item.uid, sizes, of_top, of_drawn, list(drawn), single)


def stored_rows(
    stream: ResidualStream, work: Callable[[Item, Prompt], Any], items: Sequence[Item], task: str, journal: Journal
) -> Callable[[], Iterator[dict[str, Any]]]:
    """Apply `work` to each item and its `vt` prompt, and return a function that reads the results back, in order.

    A row holds thousands of logits, so the rows stay in the journal's files and not in memory. Several processes share
    the files out.
    """

    def compute(part: Sequence[Item]) -> list[dict[str, Any]]:
        prompts = stream.backbone.prompts([(item, "vt") for item in part])
        return [vars(row) for row in map(work, part, prompts)]

    def rows_from(start: int) -> list[dict[str, Any]]:
        return journal.get_or_compute(str(start), partial(compute, items[start : start + ITEMS_A_FILE]))

    starts = range(0, len(items), ITEMS_A_FILE)
    own = process_group().shard(starts)
    with progress_bar(task, sum(min(ITEMS_A_FILE, len(items) - start) for start in own)) as advance:
        for start in own:
            advance(len(rows_from(start)))
    process_group().wait()
    return lambda: (row for start in starts for row in rows_from(start))


def _require_finite(item: Item, *tensors: Tensor) -> None:
    if not all(torch.isfinite(tensor).all() for tensor in tensors):
        raise item.error("the model's logits are not finite: try --dtype float32 or a smaller w")
