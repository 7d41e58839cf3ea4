"""Each span's tokens, decoded again, are the text that they stand for."""

from dataclasses import replace

import pytest
import torch

import mogr
from mogr.models.batching import collate, shared_rows
from mogr.models.layouts import DEFAULT_LAYOUT, LAYOUTS, Layout
from tests.architectures import UNPLANNED
from tests.plain import OWN_LAYOUT, mixed_items, question, three_images

ITEM = question(
    caption="Un chat 猫 <image> dog", hint="Think of pets", question="Which cat", options=("cat", "dog", "A")
)


def words(backbone, prompt):
    """What each span says, without the spaces and punctuation that its outer tokens may bring along."""
    decode = backbone.template.tokenizer.decode
    return {
        name: decode(prompt.ids[indices]).replace("\u200b", "").strip(" \n.()<")
        for name, indices in prompt.span_indices.items()
    }


def require_right_spans(backbone):
    expected = {
        DEFAULT_LAYOUT: {"options": "A. cat\nB. dog\nC. A", "option 3": "C. A", "request": "Answer with one letter"},
        OWN_LAYOUT: {"options": "A) cat | (B) dog | (C) A", "option 3": "C) A", "request": "Réponds en bref"},
    }
    for layout, own in expected.items():
        (prompt,) = backbone.prompts([(ITEM, "vt")], layouts=[layout])
        assert words(backbone, prompt).items() >= ({"caption": ITEM.caption, "hint": ITEM.hint} | own).items()
        assert words(backbone, prompt)["question"] == ITEM.question
        media = prompt.is_media.nonzero()[:, 0]
        assert prompt.spans["image"] == prompt.spans["image 1"] == (media[0], media[-1] + 1)
        assert prompt.spans["last"] == (len(prompt) - 1, len(prompt))
        apart = torch.cat(
            [prompt.span_indices[name] for name in ("caption", "image", "question", "options", "request")]
        )
        assert len(apart.unique()) == len(apart)


def test_spans_with_each_published_tokenizer(published):
    require_right_spans(published)


@pytest.mark.parametrize("name", UNPLANNED)
def test_spans_in_a_family_without_a_preset(open_shrunk, name):
    require_right_spans(open_shrunk(name))


def test_each_of_several_images_has_its_span(published):
    (prompt,) = published.prompts([(three_images(), "vt")])
    assert prompt.spans["image 2"][1] <= prompt.spans["image 3"][0] < prompt.spans["image 1"][0]
    own = [int(prompt.is_media[prompt.span_indices[f"image {number}"]].sum()) for number in (1, 2, 3)]
    assert min(own) > 0 and sum(own) == prompt.is_media.sum()
    assert not prompt.is_media[torch.cat([prompt.span_indices["question"], prompt.span_indices["options"]])].any()
    assert words(published, prompt)["question"].replace(" ", "") == "Islike<image9>?"


@pytest.mark.parametrize("name", ["qwen3-vl-4b", "llava-1.5-7b"])
def test_a_video_is_one_span(open_shrunk, shared, name):
    video = mogr.Video(str(shared / "data/clips/bottle-detection.mp4"), start=2, end=3)
    (prompt,) = open_shrunk(name).prompts([(replace(ITEM, image=None, video=video), "vt")], layouts=[OWN_LAYOUT])
    assert prompt.is_media[prompt.span_indices["image"]].sum() == prompt.is_media.sum() > 0
    assert words(open_shrunk(name), prompt)["caption"] == ITEM.caption


def test_a_condition_has_only_the_spans_that_it_shows(tiny):
    prompts = tiny.prompts([(ITEM, "t"), (ITEM, "vo"), (ITEM, "v")], layouts=[DEFAULT_LAYOUT] * 2 + [LAYOUTS["words"]])
    options = ["options", "option 1", "option 2", "option 3"]
    assert [list(prompt.spans) for prompt in prompts] == [
        ["caption", "hint", "question", *options, "request", "last"],
        ["image", "image 1", *options, "request", "last"],
        ["image", "image 1", "hint", "question", "request", "last"],
    ]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("{{ caption | upper }}", "ONE OLD CAT"),
        ("{{ caption[:7] }}", "one old"),
        ("{{ 'Note ' ~ caption | capitalize }}", "One old cat"),
        ("{{ caption }} and again {{ caption }}", "one old cat one old cat"),
    ],
)
def test_a_span_follows_its_value_through_filters_and_repeats(tiny, caption, expected):
    layout = Layout("{{ image }}" + caption + "\n{{ question }}\n{{ options | map('join', ': ') | join('; ') }}")
    (prompt,) = tiny.prompts([(replace(ITEM, caption="one old cat"), "vt")], layouts=[layout])
    assert words(tiny, prompt).items() >= {"caption": expected, "options": "A: cat; B: dog; C: A"}.items()


def test_an_open_request_and_a_reply_are_spans(tiny):
    (prompt,) = tiny.continued(tiny.prompts([(ITEM, "vt")], "Think first", layouts=[OWN_LAYOUT]), ["An old dog"])
    assert words(tiny, prompt).items() >= {"request": "Think first", "reply": "An old dog", "last": "dog"}.items()


def test_scoring_never_looks_for_spans(tiny, monkeypatch):
    monkeypatch.setattr("mogr.models.backbone.find_spans", lambda *_: pytest.fail("the spans were found"))
    assert mogr.score(tiny, [ITEM])


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-3-4b"])
def test_a_batch_knows_its_tokens_and_spans(open_shrunk, name):
    backbone = open_shrunk(name)
    prompts = backbone.prompts([(item, "vt") for item in mixed_items()])
    embed = backbone.model.get_input_embeddings()
    batches = list(backbone.batches(prompts, share=False))
    if backbone.encoder.can_share:
        batches.append(collate(shared_rows(prompts, 10**6, 10**6), embed))
    for batch in batches:
        mask = batch.span_mask("question")
        assert torch.equal(batch.inputs["inputs_embeds"][mask], embed(batch.ids[mask]))
        assert batch.spans == [prompts[index].spans for index in batch.indices]
        asked = [backbone.template.tokenizer.decode(ids[own]) for ids, own in zip(batch.ids, mask, strict=True)]
        for index, row in zip(batch.indices, batch.rows, strict=True):
            assert mixed_items()[index].question in asked[row]
