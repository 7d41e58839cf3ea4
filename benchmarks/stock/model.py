"""A SmolVLM in stock transformers and peft, which encodes each picture once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import PIL.Image
import torch
from peft import PeftModel
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.stock.questions import Turn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH_TOKENS = 32768 if DEVICE == "cuda" else 1024


class StockModel:
    def __init__(self, name: str, pictures: dict[str, PIL.Image.Image], splitting: bool) -> None:
        self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).to(DEVICE).eval()
        self.processor = AutoProcessor.from_pretrained(name, do_image_splitting=splitting)
        self.tokenizer, self.pictures = self.processor.tokenizer, pictures
        self.placeholders: dict[str, str] = {}
        self.features: dict[str, Tensor] = {}
        with ThreadPoolExecutor(4) as pool:
            processed = pool.map(lambda picture: self._process("<image>", picture), pictures.values())
            for key, inputs in zip(pictures, processed, strict=True):
                self.placeholders[key] = self.tokenizer.decode(inputs["input_ids"][0])
                pixels = inputs["pixel_values"], inputs["pixel_attention_mask"]
                tiles = self.model.model.get_image_features(*pixels).pooler_output
                self.features[key] = torch.cat(list(tiles)).flatten(0, -2)

    @contextmanager
    def adapter(self, folder: str) -> Iterator[None]:
        wrapped = PeftModel.from_pretrained(self.model, folder).eval()
        yield
        wrapped.unload()

    def tokens(self, turn: Turn, reply: str) -> list[int]:
        text = self._text(turn, reply).replace("<image>", self.placeholders.get(turn.picture, ""))
        return self.tokenizer.encode(text, add_special_tokens=False)

    def states(self, prompts: Sequence[tuple[list[int], str | None]], last: int = 1) -> Tensor:
        """The states of each prompt's last tokens, [prompts, last, d], given its token ids and its picture."""
        found = torch.empty(len(prompts), last, self.model.lm_head.in_features, device=DEVICE)
        left = sorted(range(len(prompts)), key=lambda at: -len(prompts[at][0]))
        while left:
            size = max(1, BATCH_TOKENS // len(prompts[left[0]][0]))
            batch, left = left[:size], left[size:]
            rows = [torch.tensor(prompts[at][0]) for at in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(DEVICE)
            embeddings = self.model.get_input_embeddings()(ids)
            if shown := [self.features[prompts[at][1]] for at in batch if prompts[at][1]]:
                embeddings[ids == self.model.config.image_token_id] = torch.cat(shown)
            states = self.model.model(inputs_embeds=embeddings, use_cache=False).last_hidden_state
            columns = torch.tensor(list(map(len, rows)))[:, None] + torch.arange(-last, 0)
            found[batch] = states[torch.arange(len(batch))[:, None], columns]
        return found

    def require_own_forward(self, turn: Turn) -> None:
        """Keeping the pictures' features must change nothing."""
        own = self.model(**self._process(self._text(turn, ""), self.pictures[turn.picture])).logits[0, -1]
        ours = self.model.lm_head(self.states([(self.tokens(turn, ""), turn.picture)])[0, 0])
        torch.testing.assert_close(ours, own, atol=0.1, rtol=0)

    def _text(self, turn: Turn, reply: str) -> str:
        parts = [{"type": "text", "text": turn.before}] if turn.before else []
        parts += [{"type": "image"}] if turn.picture else []
        message = {"role": "user", "content": [*parts, {"type": "text", "text": turn.after}]}
        return self.processor.apply_chat_template([message], add_generation_prompt=True) + reply

    def _process(self, text: str, picture: PIL.Image.Image) -> dict[str, Tensor]:
        return self.processor(text=[text], images=[[picture]], add_special_tokens=False, return_tensors="pt").to(DEVICE)
