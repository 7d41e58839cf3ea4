"""Questions with several images, against a plain transformers forward."""

from dataclasses import replace

import pytest
import torch

import mogr
from mogr.models.batching import collate, shared_rows
from mogr.models.conditions import view
from mogr.models.generation import generate
from mogr.models.layouts import DEFAULT_LAYOUT, LAYOUTS
from tests.architectures import FAMILIES, UNPLANNED
from tests.plain import OWN_LAYOUT, TOLERANCE, gap, picture, plain_inputs, plain_logits, question, three_images

FIRST, SECOND, THIRD = three_images().images


def test_markers_place_their_images_and_the_rest_go_in_order():
    item = three_images()
    assert view(item, "vt").parts == (
        *("Caption: A cat, as in <image 1>.\n", SECOND, "Question: Is ", THIRD, " like <image 9>?\nA. "),
        *(FIRST, "\nB. no\nC. maybe\nAnswer with one letter."),
    )
    assert view(item, "vt").image_numbers == (2, 3, 1)
    assert view(item, "vo").media == (SECOND, THIRD, FIRST) and view(item, "vo").parts[2] == "A. "
    assert view(item, "v", LAYOUTS["words"]).media == (FIRST, SECOND, THIRD)
    assert not view(item, "t").media and "Is <image 3> like" in view(item, "t").text
    assert view(replace(item, question="<image 2> or <image 2>?"), "v").media == (THIRD, SECOND, SECOND, FIRST)


@pytest.mark.parametrize("name", [*FAMILIES, *UNPLANNED])
def test_three_images_equal_a_plain_forward(open_shrunk, name):
    backbone = open_shrunk(name)
    unmarked = question("unmarked", image=None, images=[THIRD, FIRST])
    items = {item.uid: item for item in (three_images(), unmarked, question(image=FIRST))}
    for layout in (DEFAULT_LAYOUT, OWN_LAYOUT):
        for row in mogr.score(backbone, list(items.values()), ["vt"], layout):
            shown = view(items[row.uid], "vt", layout).media
            assert gap(row.logits, plain_logits(backbone.model, backbone.template.processor, row, shown)) < TOLERANCE


def test_published_processors_equal_a_plain_forward_on_three_images(published):
    (row,) = mogr.score(published, [three_images()], ["vt"])
    expected = plain_logits(published.model, published.template.processor, row, [SECOND, THIRD, FIRST])
    assert gap(row.logits, expected) < TOLERANCE


def test_real_weights_equal_a_plain_forward_on_three_images_under_a_template(smolvlm):
    (row,) = mogr.score(smolvlm, [three_images()], ["vt"], OWN_LAYOUT)
    assert gap(row.logits, plain_logits(smolvlm.model, smolvlm.template.processor, row, [THIRD, SECOND, FIRST])) < 5e-4


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-3-4b"])
def test_each_image_is_encoded_once_whatever_items_it_is_in(open_shrunk, monkeypatch, name):
    encoder, calls = open_shrunk(name).encoder, []
    encode, (one, two, three) = encoder.encode, (picture(50, 50, seed) for seed in (71, 72, 73))
    monkeypatch.setattr(encoder, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    for groups in ([[one, two], [two, three]], [[three], [three, one, two]]):
        mogr.score(open_shrunk(name), [question(image=None, images=images) for images in groups], ["v", "vt"])
    assert len(calls) == 3


@pytest.mark.parametrize("name", ["smolvlm-256m", "qwen3-vl-4b", "llava-onevision-7b"])
def test_a_shared_row_branches_at_the_first_image_that_differs(open_shrunk, name):
    backbone = open_shrunk(name)
    groups = ([FIRST, SECOND], [FIRST, picture(130, 100, 8)], [FIRST, SECOND, THIRD])
    prompts = backbone.prompts([(question(image=None, images=images), "v") for images in groups])
    (row,) = shared_rows(prompts, width=10**6, max_tokens=10**6)
    batch = collate([row], backbone.model.get_input_embeddings())
    alone = torch.cat([backbone.last_states([prompt]) for prompt in prompts])
    assert gap(backbone.forward(batch), alone[batch.indices]) < 2 * TOLERANCE


@pytest.mark.parametrize("name", ["qwen3-vl-4b", "gemma-4-e2b"])
def test_generation_from_several_images_equals_transformers(open_shrunk, name):
    backbone = open_shrunk(name)
    prompts = backbone.prompts([(three_images(), "vt"), (question(), "vt")], open_request="Explain.")
    processor, ends = backbone.template.processor, backbone.template.end_tokens(backbone.model.generation_config)
    for prompt, reply in zip(prompts, generate(backbone, prompts, 5), strict=True):
        inputs = plain_inputs(processor, prompt.text, images=[[image.load() for image in prompt.view.media]])
        tokens = backbone.source.model(torch.float32, backbone.device).generate(
            **inputs, max_new_tokens=5, do_sample=False, eos_token_id=ends
        )
        assert reply.text == processor.tokenizer.decode(tokens[0, len(prompt) :], skip_special_tokens=True)
