"""Lays prompts out in batches. Prompts with a common beginning share a row, and it is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mogr.models.devices import to_device
from mogr.models.prompt import Prompt

GPU_PADDING = 1024
"""A GPU computes about this many tokens of a 3B model in the time that it takes to launch one pass's kernels."""
LONGEST_SHARED_ROW = 8192
"""A shared row needs a square mask, which takes 256 MB at this length. A longer prompt has a row to itself."""
MASK_ALIGNMENT = 16
"""CUDA's attention copies a mask in every layer unless its rows start at multiples of this."""


class Branch(NamedTuple):
    """One prompt within a packed sequence."""

    place: int
    """The prompt's place in the caller's list."""
    prompt: Prompt
    shared: int
    """How many first tokens it takes over from the branch before it."""


@dataclass
class PackedSequence:
    """One row of a batch: prompts that share their beginnings, written out as a tree, depth first."""

    branches: list[Branch] = field(default_factory=list)
    length: int = 0

    def add(self, branch: Branch) -> None:
        """Append the part of a prompt that it does not share with the one before."""
        self.branches.append(branch)
        self.length += len(branch.prompt) - branch.shared


class Batch(NamedTuple):
    """The inputs for one pass through the decoder, and where each prompt ends in it."""

    indices: list[int]
    """The prompts' places in the caller's list."""
    inputs: dict[str, Any]
    """The decoder's keyword arguments."""
    last: tuple[Tensor, Tensor]
    """Indexes a [rows, tokens, ...] tensor at each prompt's last token."""
    prompts: Sequence[Prompt]
    rows: Sequence[int]
    """The row that each prompt is in."""
    columns: Sequence[Tensor]
    """For each prompt, the column of each of its tokens, on the CPU. Alone in its row, it starts at column 0."""

    @property
    def ids(self) -> Tensor:
        """The token ids, [rows, tokens], on the CPU. The padding on the right is 0."""
        ids = torch.zeros(self._shape, dtype=torch.long)
        for prompt, row, columns in zip(self.prompts, self.rows, self.columns, strict=True):
            ids[row, columns] = prompt.ids
        return ids

    @property
    def spans(self) -> list[dict[str, tuple[int, int]]]:
        """The start and end of each span among each prompt's own tokens."""
        return [prompt.spans for prompt in self.prompts]

    def span_mask(self, name: str) -> Tensor:
        """Return where the tokens of a span are, [rows, tokens], on the CPU. A prompt may have no such span."""
        mask = torch.zeros(self._shape, dtype=torch.bool)
        for prompt, row, columns in zip(self.prompts, self.rows, self.columns, strict=True):
            if name in prompt.span_indices:
                mask[row, columns[prompt.span_indices[name]]] = True
        return mask

    @property
    def _shape(self) -> tuple[int, int]:
        return max(self.rows) + 1, max(int(columns[-1]) for columns in self.columns) + 1


def single_rows(prompts: Sequence[Prompt]) -> list[PackedSequence]:
    """Give each prompt a row to itself."""
    return [PackedSequence([Branch(index, prompt, 0)], len(prompt)) for index, prompt in enumerate(prompts)]


def shared_rows(prompts: Sequence[Prompt], width: int, max_tokens: int) -> list[PackedSequence]:
    """Pack each prompt into the row of its neighbour in dictionary order, wherever that is the cheaper way.

    Args:
        prompts: The prompts to lay out.
        width: The decoder's width, which sets the cost of attention against that of the linear layers.
        max_tokens: The longest row.
    """

    def cost(tokens: int) -> float:
        return tokens + tokens**2 / (2 * width)  # The linear layers, and masked attention over the whole row.

    spellings = _spellings(prompts)
    rows: list[PackedSequence] = []
    previous = None
    for index in sorted(range(len(prompts)), key=lambda index: spellings[index].numpy().tobytes()):
        prompt = prompts[index]
        shared = 0 if previous is None else _common_length(previous, spellings[index])
        if prompt.reply_length:  # The positions that predict a reply are read as one slice of the row.
            shared = min(shared, len(prompt) - prompt.reply_length - 1)
        so_far = rows[-1].length if rows else 0
        joined = so_far + len(prompt) - shared
        longest = min(LONGEST_SHARED_ROW, max(max_tokens, 1.5 * len(prompt)))
        if not shared or joined > longest or cost(joined) > cost(so_far) + cost(len(prompt)):
            rows.append(PackedSequence())
            shared = 0
        rows[-1].add(Branch(index, prompt, shared))
        previous = spellings[index]
    return rows


def fill_batches(
    rows: Sequence[PackedSequence], max_tokens: int, device: torch.device
) -> Iterator[list[PackedSequence]]:
    """Group rows of like length, longest first, so that running out of memory shows at once.

    Args:
        rows: The rows to group.
        max_tokens: The most tokens in a batch, with its padding.
        device: Where the batches run. On a GPU, some padding costs less than another pass.
    """
    spare = 0 if device.type == "cpu" else GPU_PADDING
    group: list[PackedSequence] = []
    for row in sorted(rows, key=lambda row: -row.length):
        size = (len(group) + 1) * (group or [row])[0].length
        wasteful = (
            group and row.length < 0.75 * group[0].length and size - sum(each.length for each in (*group, row)) > spare
        )
        if group and (size > max_tokens or wasteful):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def collate(rows: Sequence[PackedSequence], embed: nn.Module) -> Batch:
    """Build a batch from rows, with `embed` for the text. Padding goes on the right, where no token looks."""
    branches = [branch for row in rows for branch in row.branches]
    shape = (len(rows), max(row.length for row in rows))
    axes = max(len(prompt.features[0].tensors["positions"]) if prompt.features else 1 for _, prompt, _ in branches)
    ids = torch.zeros(shape, dtype=torch.long)
    is_media = torch.zeros(shape, dtype=torch.bool)
    positions = torch.arange(shape[1]).repeat(axes, len(rows), 1)
    reach = torch.arange(1, shape[1] + 1).repeat(len(rows), 1)
    media, deepstack, last, paths = [], [], [], []
    for number, row in enumerate(rows):
        path, start = torch.arange(0), 0  # `path` holds the columns of the current prompt's tokens.
        for _, prompt, shared in row.branches:
            end = start + len(prompt) - shared
            ids[number, start:end] = prompt.ids[shared:]
            is_media[number, start:end] = prompt.is_media[shared:]
            positions[:, number, start:end] = prompt.positions()[:, shared:]
            if prompt.features:
                skipped = int(prompt.is_media[:shared].sum())
                media.append(prompt.media_tensor("embeddings")[skipped:])
                if "deepstack" in prompt.features[0].tensors:
                    deepstack.append(prompt.media_tensor("deepstack", dim=1)[:, skipped:])
            path, start = torch.cat([path[:shared], torch.arange(start, end)]), end
            reach[number, path] = end
            last.append((number, int(path[-1])))
            paths.append(path)

    # Nothing here waits for the device, so the next batch is laid out while it is still running the last one.
    device = next(embed.parameters()).device
    with torch.no_grad():
        embeddings = embed(to_device(ids.masked_fill(is_media, 0), device))
    if media:
        where = tuple(to_device(is_media.nonzero().T.contiguous(), device))
        embeddings[where] = to_device(torch.cat(media), device)
    mask = _tree_mask(to_device(reach, device), embeddings.dtype) if len(branches) > len(rows) else None
    inputs: dict[str, Any] = {"inputs_embeds": embeddings, "attention_mask": mask}
    inputs["position_ids"] = to_device(positions.squeeze(0), device)
    if deepstack:
        inputs["visual_pos_masks"] = to_device(is_media, device)
        inputs["deepstack_visual_embeds"] = list(to_device(torch.cat(deepstack, dim=1), device))
    numbers, columns = to_device(torch.tensor(last), device).T
    places, prompts = [branch.place for branch in branches], [branch.prompt for branch in branches]
    return Batch(places, inputs, (numbers, columns), prompts, [number for number, _ in last], paths)


def _tree_mask(reach: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the additive mask, [rows, 1, tokens, tokens], of rows that are written out depth first.

    A token is seen by those from its own column up to its `reach`, [rows, tokens], where its last prompt ends.
    """
    rows, length = reach.shape
    columns = torch.arange(length, device=reach.device)
    hidden = (columns[:, None] < columns) | (columns[:, None] >= reach[:, None, None])
    aligned = torch.zeros(rows, 1, length, length + -length % MASK_ALIGNMENT, dtype=dtype, device=reach.device)
    return aligned[..., :length].masked_fill_(hidden, torch.finfo(dtype).min)


def _spellings(prompts: Sequence[Prompt]) -> list[Tensor]:
    """Token ids in which each distinct image has a placeholder id of its own."""
    marks: dict[str, int] = {}
    spellings = [prompt.ids.clone() for prompt in prompts]
    for prompt, spelling in zip(prompts, spellings, strict=True):
        if prompt.features:
            own = torch.tensor([marks.setdefault(each.key, -1 - len(marks)) for each in prompt.features])
            counts = torch.tensor([len(each.tensors["embeddings"]) for each in prompt.features])
            spelling[prompt.is_media] = own.repeat_interleave(counts)
    return spellings


def _common_length(first: Tensor, second: Tensor) -> int:
    length = min(len(first), len(second))
    return int((first[:length] == second[:length]).cumprod(0).sum())
