"""The general path: the model's own forward prepares the decoder's inputs, whatever its architecture."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.modeling_outputs import BaseModelOutputWithPooling

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.batching import Batch, PackedSequence, fill_batches, single_rows
from mogr.models.encoder import Encoder
from mogr.models.features import Features
from mogr.models.joining import follows_tokens, input_shapes, joined
from mogr.models.preprocessing import ShownMedia
from mogr.models.prompt import Prompt

VISION_OUTPUTS = "mm_encoder_outputs"
UNUSED_OUTPUTS = {"last_hidden_state", "hidden_states", "attentions"}
"""The vision tower's own states, which are far larger than what the decoder gets."""


class VisionOutputEncoder(Encoder):
    """Gives the model its cached vision outputs, as `mm_encoder_outputs`, in place of pixels.

    Nested outputs are kept under flat names, such as `mm_encoder_outputs/image/pooler_output/0`.
    """

    name = "its own forward, with cached vision outputs"

    def batches(self, prompts: Sequence[Prompt], max_tokens: int, *, share: bool) -> Iterator[Batch]:
        """Yield batches of one prompt a row, whose decoder inputs the model's own forward has prepared."""
        alike: dict[Any, list[PackedSequence]] = defaultdict(list)
        for row, prompt in zip(single_rows(prompts), prompts, strict=True):
            alike[_layout(prompt)].append(row)
        for rows in alike.values():
            for group in fill_batches(rows, max_tokens if self.can_batch else 0, self.model.device):
                places = [row.branches[0].place for row in group]
                own = [prompts[place] for place in places]
                inputs = self.decoder_arguments(self.model_inputs(own))
                last = torch.tensor([range(len(group)), [row.length - 1 for row in group]], device=self.model.device)
                columns = [torch.arange(len(prompt)) for prompt in own]
                yield Batch(places, inputs, (last[0], last[1]), own, range(len(own)), columns)

    def model_inputs(self, prompts: Sequence[Prompt], *, pad_left: bool = False) -> dict[str, Any]:
        """Join prompts of one layout into the keyword arguments of the model's forward, on its device."""
        inputs = joined([prompt.inputs for prompt in prompts], self.template.tokenizer.pad_token_id, pad_left=pad_left)
        inputs = dict(BatchFeature(inputs).to(self.model.device))
        if features := [each.tensors for prompt in prompts for each in prompt.features]:
            names = [name for name in features[0] if name.startswith(VISION_OUTPUTS)]
            outputs = {name: [each[name].to(self.model.device) for each in features] for name in names}
            by_modality = _nested(outputs)[VISION_OUTPUTS]
            inputs[VISION_OUTPUTS] = {kind: _model_output(fields) for kind, fields in by_modality.items()}
        return inputs

    def encode(self, inputs: Sequence[BatchFeature], copies: int = 1) -> list[dict[str, Tensor]]:
        """Return the vision tower's outputs, with everything but the pixels of the processor's."""
        kind = "video" if "pixel_values_videos" in inputs[0] else "image"
        get_features = getattr(self.model.base_model, f"get_{kind}_features")
        wanted = inspect.signature(get_features).parameters
        arguments = {name: value for name, value in self._on_device(inputs).items() if name in wanted}
        outputs = get_features(**arguments, return_dict=True)
        used = {name: value for name, value in outputs.items() if name not in UNUSED_OUTPUTS}
        found = []
        for each, own in zip(inputs, _by_image(used, len(inputs)), strict=True):
            beside = {name: value for name, value in each.items() if "pixel_values" not in name}
            found.append(dict(_flattened({VISION_OUTPUTS: {kind: own}} | beside)))
        return found

    def prompts(self, texts: Sequence[str], shown: Sequence[ShownMedia]) -> list[Prompt]:
        """Tokenize rendered texts. Those whose images cannot be taken from the cache one by one keep their pixels."""
        prompts: dict[int, Prompt] = {}
        cached = [at for at, each in enumerate(shown) if self._takes_cached(each)]
        found = super().prompts([texts[at] for at in cached], [shown[at] for at in cached])
        prompts.update(zip(cached, found, strict=True))
        rest = [at for at in range(len(texts)) if at not in prompts]
        outputs = self.preprocessor.outputs([shown[at] for at in rest], [texts[at] for at in rest])
        for at, inputs in zip(rest, outputs, strict=True):
            ids = inputs["input_ids"][0]
            prompts[at] = Prompt(texts[at], ids, torch.isin(ids, self.media_token_ids), (), inputs=dict(inputs))
        return [prompts[at] for at in range(len(texts))]

    def prompt(self, text: str, ids: Tensor, features: tuple[Features, ...]) -> Prompt:
        """Return the prompt for a rendered text, with the inputs that the processor would give it."""
        prompt = super().prompt(text, ids, features)
        return replace(prompt, inputs=_joined_inputs([each.tensors for each in features], prompt.ids))

    def continued(self, prompt: Prompt, text: str, reply: Sequence[int]) -> Prompt:
        """Return the prompt with a reply, whose tokens have the token type and the masks of the prompt's last one."""
        longer = super().continued(prompt, text, reply)
        places = torch.arange(len(longer)).clamp(max=len(prompt) - 1)
        inputs = {
            name: value[:, places] if follows_tokens(value, len(prompt)) else value
            for name, value in prompt.inputs.items()
        }
        return replace(longer, inputs=inputs | {"input_ids": longer.ids[None]})

    def _takes_cached(self, shown: ShownMedia) -> bool:
        return len(shown.media) == 1 or (len(shown.media) > 1 and self.can_batch and self._joins_images)

    @cached_property
    def _joins_images(self) -> bool:
        """Whether the processor's output for two images is that for each of them, put together."""
        if not self._treats_images_alike:
            return False
        *alone, both = (
            {name: value for name, value in inputs.items() if isinstance(value, Tensor) and "pixel_values" not in name}
            for inputs in self._trial_outputs()
        )
        try:
            expected = _joined_inputs(alone, both["input_ids"][0])
        except RuntimeError:  # They have shapes that cannot be concatenated.
            return False
        return expected.keys() == both.keys() and all(torch.equal(expected[name], both[name]) for name in both)

    def _variant(self) -> str:
        return f"{super()._variant()} {VISION_OUTPUTS}"


class PixelEncoder(VisionOutputEncoder):
    """Gives the model pixels. It works for any model, and runs the vision tower for every prompt."""

    name = "its own forward, from pixels"

    def prefetch(self, items: Sequence[Item]) -> None:
        """Do nothing, since the processor's output depends on each prompt's text."""

    def _takes_cached(self, shown: ShownMedia) -> bool:
        return False


def _joined_inputs(entries: Sequence[Mapping[str, Tensor]], ids: Tensor) -> dict[str, Tensor]:
    """Return the processor's output, but for pixels, for the tokens `ids`, from its output for each of their images."""
    # The entries have token types and the like for other texts on the same images. They go by token id.
    place = {token: at for at, token in enumerate(token for each in entries for token in each["input_ids"][0].tolist())}
    places = [place.get(token, -1) for token in ids.tolist()]
    inputs = {}
    for name, first in entries[0].items():
        if not name.startswith(VISION_OUTPUTS):
            values = [each[name] for each in entries]
            by_token = follows_tokens(first, entries[0]["input_ids"].shape[1])
            inputs[name] = torch.cat(values, dim=1)[:, places] if by_token else torch.cat(values)
    return inputs | {"input_ids": ids[None]}


def _by_image(outputs: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Split the vision tower's outputs for a batch of `count` images."""
    if count == 1:
        return [outputs]
    if any(len(value) != count for value in outputs.values()):
        raise MogrError("the vision tower's outputs do not have one entry for each image")
    return [{name: value[at : at + 1] for name, value in outputs.items()} for at in range(count)]


def _layout(prompt: Prompt) -> tuple[Any, ...]:
    """Prompts can be joined if they have the same inputs, and those that are concatenated have the same shapes."""
    tensors = (entry for each in prompt.features for entry in each.tensors.items())
    outputs = frozenset((name, value.shape[1:]) for name, value in tensors if name.startswith(VISION_OUTPUTS))
    return input_shapes(prompt.inputs), outputs


def _model_output(fields: Mapping[str, Any]) -> BaseModelOutputWithPooling:
    output = BaseModelOutputWithPooling()
    for name, value in fields.items():  # One by one, since a family may have fields of its own.
        output[name] = value
    return output


def _flattened(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield "/".join(path), value.cpu().clone(memory_format=torch.contiguous_format)
    else:
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(part, (*path, str(name)))


def _nested(flat: Mapping[str, list[Tensor]]) -> Any:
    """Undo `_flattened`, joining the prompts: lists of tensors are chained, and lone tensors concatenated."""
    if "" in flat:
        return torch.cat(flat[""])
    branches: dict[str, dict[str, list[Tensor]]] = defaultdict(dict)
    for name, values in flat.items():
        first, _, rest = name.partition("/")
        branches[first][rest] = values
    if not all(map(str.isdigit, branches)):
        return {name: _nested(branch) for name, branch in branches.items()}
    ordered = [branches[str(number)] for number in range(len(branches))]
    if "" in ordered[0]:
        return [tensor for own in zip(*(branch[""] for branch in ordered), strict=True) for tensor in own]
    return [_nested(branch) for branch in ordered]
