"""Answers in words, and the likelihood of a reply, against a plain transformers forward."""

from dataclasses import replace

import pytest
import torch

import mogr
from mogr.models.batching import collate, shared_rows
from mogr.models.layouts import LAYOUTS
from mogr.models.likelihood import reply_log_likelihoods, spellings
from tests.plain import gap, mixed_items, picture, plain_inputs, question, three_images
from tests.pretend_device import pretend_device

WORDS = LAYOUTS["words"]


@torch.no_grad()
def plain_reply(backbone, prompt, reply, image):
    """The log-probability of each token of a reply, from pixels."""
    processor, pixels = backbone.template.processor, {"images": [[image.load()]]}
    start = plain_inputs(processor, prompt, **pixels)["input_ids"].shape[1]
    inputs = plain_inputs(processor, prompt + ("" if prompt[-1].isspace() else " ") + reply, **pixels)
    ids = inputs["input_ids"][0, start:]
    return backbone.model(**inputs).logits[0, start - 1 : -1].log_softmax(-1)[range(len(ids)), ids]


def plain_option(backbone, row, item, forms):
    return torch.stack([plain_reply(backbone, row.prompt, form, item.image).sum() for form in forms]).exp().sum()


def test_options_in_words_equal_a_plain_forward(backbone):
    item = question(options=("cat", "Old dog", "3"))
    (row,) = mogr.score(backbone, [item], ["vt"], "words")
    expected = [
        plain_option(backbone, row, item, forms).log() for forms in (["cat", "Cat"], ["Old dog", "old dog"], ["3"])
    ]
    assert gap(row.logits, expected) < 1e-4
    assert row.predicted == max(range(3), key=expected.__getitem__) and "Old dog" not in row.prompt


def test_an_option_does_not_get_the_probability_of_a_longer_one_that_begins_with_it(tiny, monkeypatch):
    halving = lambda _, batch: torch.tensor([[-0.2 * prompt.reply_length] for prompt in batch.prompts])  # noqa: E731
    monkeypatch.setattr("mogr.models.likelihood.reply_log_likelihoods", halving)
    (row,) = mogr.score(tiny, [question(options=("1", "12", "123"))], ["t"], "words")
    whole = torch.tensor([-0.4, -0.6, -0.8]).exp()  # The space before a digit is a token too.
    assert gap(torch.tensor(row.logits).exp(), [whole[0] - whole[1], whole[1] - whole[2], whole[2]]) < 1e-6
    assert row.predicted == 2


def test_options_that_differ_by_their_capital_keep_their_own_forms(tiny):
    item = question(options=("Polish", "polish"))
    (row,) = mogr.score(tiny, [item], ["v"], "words")
    assert gap(row.logits, [plain_option(tiny, row, item, [form]).log() for form in item.options]) < 1e-4
    assert spellings(" yes") == ["yes", "Yes"]


def test_replies_of_any_length_share_a_row_and_keep_gradients(tiny):
    items, replies = [mixed_items()[0]] * 3, ["A cat sits.", "A cat sleeps all day long.", "No"]
    asked = tiny.prompts([(item, "vt") for item in items], layouts=[WORDS] * 3)
    (row,) = shared_rows([*tiny.continued(asked, replies), asked[0]], 10**6, 10**6)
    assert row.length < len(asked[0]) + 20
    batch = collate([row], tiny.model.get_input_embeddings())
    batch.inputs["inputs_embeds"].requires_grad_()
    found = reply_log_likelihoods(tiny, batch)
    for index, own in zip(batch.indices, found.detach(), strict=True):
        expected = plain_reply(tiny, asked[0].text, replies[index], items[0].image) if index < 3 else torch.zeros(1)
        assert gap(own[: len(expected)], expected) < 1e-4 and not own[len(expected) :].any()
    found.sum().backward()
    assert batch.inputs["inputs_embeds"].grad[0, 0].any()


def test_an_answered_prompt_has_the_processors_own_tokens(published):
    for layout in LAYOUTS.values():
        (prompt,) = published.answered_prompts([(question(), "t")], [layout])
        assert prompt.ids.tolist() == published.template.token_ids(prompt.text)
        answer = {"letters": "B", "numbers": "2", "none": "dog"}[layout.labels]
        assert published.template.tokenizer.decode(prompt.ids[-prompt.reply_length :]).strip().startswith(answer)


def test_what_reads_one_token_refuses_words(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "layout", WORDS)
    with pytest.raises(mogr.MogrError, match="cannot use answers in words"):
        tiny.letter_logits(torch.zeros(1, tiny.width), 3)


def test_an_option_that_is_an_image_cannot_be_written(tiny):
    item = question(image=None, images=[picture(60, 60), picture(60, 60, 1)], options=("<image 1>", "<image 2>"))
    with pytest.raises(mogr.MogrError, match="cannot be answered in words"):
        mogr.score(tiny, [item], ["v"], "words")
    with pytest.raises(mogr.MogrError, match="cannot be answered in words"):
        tiny.check([(item, "v")], WORDS)


@pytest.mark.parametrize("name", ["qwen3-vl-4b", "gemma-4-e2b"])
def test_words_about_several_images_on_a_card_in_bfloat16(shrunk, open_shrunk, name):
    item = replace(three_images(), options=("yes", "no", "an old dog"))
    (expected,) = mogr.score(open_shrunk(name), [item], ["vt"], "words")
    with pretend_device():
        backbone = mogr.load_backbone(model=shrunk(name), answer_prefix="", answer_by="words")
        assert (backbone.device.type, backbone.model.dtype) == ("cuda", torch.bfloat16)
        (row,) = mogr.score(backbone, [item], ["vt"])
    assert row.logits == pytest.approx(expected.logits, rel=0.02)
