"""The general path: the model's own forward prepares the decoder's inputs, whatever its architecture."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.modeling_outputs import BaseModelOutputWithPooling

from mogr.data.item import Item
from mogr.models.batching import Batch, PackedSequence, fill_batches, single_rows
from mogr.models.encoder import Encoder
from mogr.models.features import Features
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
            for group in fill_batches(rows, max_tokens if self.can_batch else 0):
                places = [row.branches[0].place for row in group]
                inputs = self.decoder_arguments(self.model_inputs([prompts[place] for place in places]))
                last = torch.tensor([range(len(group)), [row.length - 1 for row in group]], device=self.model.device)
                yield Batch(places, inputs, (last[0], last[1]))

    def model_inputs(self, prompts: Sequence[Prompt], *, pad_left: bool = False) -> dict[str, Any]:
        """Join prompts of one layout into the keyword arguments of the model's forward, on its device."""
        inputs: dict[str, Any] = {}
        outputs: dict[str, list[Tensor]] = {}
        for name, first in prompts[0].inputs.items():
            values = [prompt.inputs[name] for prompt in prompts]
            if name.startswith(VISION_OUTPUTS):
                outputs[name] = [value.to(self.model.device) for value in values]
            elif _follows_tokens(first, len(prompts[0])):
                padding = (self.template.tokenizer.pad_token_id or 0) if name == "input_ids" else 0
                rows = [value[0] for value in values]
                inputs[name] = torch.nn.utils.rnn.pad_sequence(rows, True, padding, "left" if pad_left else "right")
            else:
                inputs[name] = torch.cat(values) if len(values) > 1 else first
        inputs = dict(BatchFeature(inputs).to(self.model.device))
        if outputs:
            by_modality = _nested(outputs)[VISION_OUTPUTS]
            inputs[VISION_OUTPUTS] = {kind: _model_output(fields) for kind, fields in by_modality.items()}
        return inputs

    def encode(self, inputs: BatchFeature) -> dict[str, Tensor]:
        """Return the vision tower's outputs, with everything but the pixels of the processor's."""
        kind = "video" if "pixel_values_videos" in inputs else "image"
        get_features = getattr(self.model.base_model, f"get_{kind}_features")
        wanted = inspect.signature(get_features).parameters
        on_device = BatchFeature({name: inputs[name] for name in inputs if name in wanted}).to(self.model.device)
        outputs = get_features(**on_device, return_dict=True)
        used = {name: value for name, value in outputs.items() if name not in UNUSED_OUTPUTS}
        beside = {name: value for name, value in inputs.items() if "pixel_values" not in name}
        return dict(_flattened({VISION_OUTPUTS: {kind: used}} | beside))

    def prompt(self, text: str, features: Features | None) -> Prompt:
        """Tokenize one rendered text, and give it the inputs that the processor would."""
        if features is None:
            return self.processed_prompt(text, self.process(text, None))
        prompt, inputs = super().prompt(text, features), dict(features.tensors)
        # The entry has token types and the like for another text on the same image. They go by token id.
        known = inputs["input_ids"][0].tolist()
        place = {token: at for at, token in enumerate(known)}
        places = [place.get(token, -1) for token in prompt.ids.tolist()]
        for name, value in inputs.items():
            if not name.startswith(VISION_OUTPUTS) and _follows_tokens(value, len(known)):
                inputs[name] = value[:, places]
        return replace(prompt, inputs=inputs | {"input_ids": prompt.ids[None]})

    def processed_prompt(self, text: str, inputs: BatchFeature) -> Prompt:
        """Wrap the processor's own output for a rendered text."""
        ids = inputs["input_ids"][0]
        return Prompt(text, ids, torch.isin(ids, self.media_token_ids), None, inputs=dict(inputs))

    def _variant(self) -> str:
        return f"{super()._variant()} {VISION_OUTPUTS}"


class PixelEncoder(VisionOutputEncoder):
    """Gives the model pixels. It works for any model, and runs the vision tower for every prompt."""

    name = "its own forward, from pixels"

    def prompts(self, texts: Sequence[str], owners: Sequence[Item | None]) -> list[Prompt]:
        """Run the processor on each text and its media."""
        return list(map(self.processed_prompt, texts, self.process_ahead(texts, owners, offsets=False)))


def _follows_tokens(value: Any, length: int) -> bool:
    return isinstance(value, Tensor) and value.shape[:2] == (1, length)


def _layout(prompt: Prompt) -> tuple[Any, ...]:
    """Prompts can be joined if they have the same inputs, and those that are concatenated have the same shapes."""
    return tuple(
        (name, None if _follows_tokens(value, len(prompt)) else getattr(value, "shape", ())[1:])
        for name, value in sorted(prompt.inputs.items())
    )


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
