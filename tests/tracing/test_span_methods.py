import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import mogr
from mogr.baselines.methods import AttentionKnockout
from mogr.models.layouts import LAYOUTS
from mogr.tracing.config import NEUTRAL_CAPTION
from mogr.tracing.neutral import neutral_prompt
from mogr.tracing.span_edits import ActivationPatch, HeadPatch, Knockout
from mogr.tracing.sweeps import control_tokens, span_tokens
from tests.plain import gap, mixed_items, picture, question
from tests.tracing.plain_edits import from_pixels, plain_edit

TOLERANCE = 2e-5


def test_real_smolvlm_equals_plain_hooks_and_masks_from_pixels(smolvlm, photos):
    tracer, (item,) = mogr.Tracer(smolvlm), mogr.add_captions(photos[:1])
    prompt = tracer.prompt(item)
    caption, options = (span_tokens(item, prompt, name) for name in ("caption", "options"))
    inputs = from_pixels(smolvlm, item, prompt)
    with torch.no_grad():  # The vision tower takes most of a pass, so it runs once.
        pixels = inputs.pop("pixel_values"), inputs.pop("pixel_attention_mask")
        inputs["mm_encoder_outputs"] = {"image": smolvlm.model.get_image_features(*pixels, return_dict=True)}
    neutral = inputs | {"input_ids": neutral_prompt(smolvlm, item, prompt, NEUTRAL_CAPTION).ids[None]}
    unedited = plain_edit(smolvlm.model, inputs, prompt.letter_ids)
    for found, edit in (
        (tracer.knockout([item], "caption", "options")[0, 2], Knockout(options, tuple(range(2, 12)), caption)),
        (tracer.patch_span([item], "options")[0, 14], ActivationPatch(options, (14,), "residual")),
    ):
        expected = plain_edit(smolvlm.model, inputs, prompt.letter_ids, edit, neutral)
        assert gap(found, expected) < 1e-3 and gap(expected, unedited) > 0.1


@pytest.mark.parametrize("layout", ["default", "caption-after-image", "numbered"])
def test_the_methods_equal_plain_hooks_under_a_template_with_two_images(tiny, layout, monkeypatch):
    monkeypatch.setattr(tiny, "layout", LAYOUTS[layout])
    item = question(image=None, images=(picture(60, 60), picture(60, 60, 3)), caption="Someone said cat.")
    tracer, items = mogr.Tracer(tiny), [item, mixed_items()[2]]
    prompt = tracer.prompt(item)
    caption, options = (span_tokens(item, prompt, name) for name in ("caption", "options"))
    after = tuple(range(caption[-1] + 1, len(prompt)))
    inputs = from_pixels(tiny, item, prompt)
    neutral = from_pixels(tiny, item, neutral_prompt(tiny, item, prompt, NEUTRAL_CAPTION))
    for found, edit in (
        (tracer.knockout(items, "caption", "options", 2)[0, 0], Knockout(options, (0, 1), caption)),
        (tracer.knockout(items, "caption", "options", 1, layers=[1, 0])[0, 1], Knockout(options, (0,), caption)),
        (tracer.patch_span(items, "options", "mlp")[0, 1], ActivationPatch(options, (1,), "mlp")),
        (tracer.ablate_heads(items, [(0, 1), (-1, 0)])[0], HeadPatch(after, ((0, 1), (2, 0)))),
    ):
        assert gap(found[:3], plain_edit(tiny.model, inputs, prompt.letter_ids, edit, neutral)) < TOLERANCE
        assert found[3:].tolist() == [-torch.inf] * 2
    alone = tracer.residuals([item], "v")
    expected = mogr.score(tiny, [item], "v")[0].logits
    assert gap(tracer.patch([item], "vt", alone)[0, -1], expected) < TOLERANCE


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-3-4b"])
def test_a_neutral_prompt_differs_only_in_what_distracts(name, open_shrunk):
    backbone = open_shrunk(name)
    for caption in ("cat", "A cat sat.", "Long ago, far away. " * 30):
        item = question(caption=caption)
        (prompt,) = backbone.prompts([(item, "vt")])
        changed = (neutral_prompt(backbone, item, prompt, "Nothing here").ids != prompt.ids).nonzero()[:, 0].tolist()
        assert changed and set(changed) <= set(span_tokens(item, prompt, "caption"))
    tracer, text_item = mogr.Tracer(backbone), question(label="text")
    grey = neutral_prompt(backbone, text_item, tracer.prompt(text_item), "unused")
    assert torch.equal(grey.ids, tracer.prompt(text_item).ids)
    assert gap(tracer.patch_span([text_item], "last")[0, -1], mogr.score(backbone, [text_item], "vt")[0].logits) > 1e-3


def test_a_control_hides_as_many_other_tokens_as_it_can():
    rng = random.Random(0)
    for _ in range(200):
        start, middle, first, end = sorted(rng.sample(range(40), 4))
        source, target = tuple(range(start, middle)), tuple(range(first, end))
        control, others = control_tokens(source, target, rng), set(range(1, end - 1)) - set(source)
        assert set(control) <= others and len(set(control)) == min(len(source), len(others))
        assert not set(control) & set(target) or set(range(1, first)) - set(source) <= set(control)


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-3-4b", "gemma-4-e2b", "qwen3.5-0.8b"])
def test_attention_weights_are_those_of_an_eager_model_and_leave_the_kernel_alone(name, open_shrunk):
    backbone, item = open_shrunk(name), question()
    tracer, before = mogr.Tracer(backbone), backbone.decoder.config._attn_implementation
    found, prompt = tracer.attention(item, span="options"), tracer.prompt(item)
    stock = AutoModelForImageTextToText.from_pretrained(backbone.name, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        expected = stock(**from_pixels(backbone, item, prompt), output_attentions=True, use_cache=False).attentions
    assert gap(found, torch.cat(expected)[:, :, prompt.span_indices["options"]]) < TOLERANCE
    assert backbone.decoder.config._attn_implementation == before == "sdpa"


def test_a_layer_without_attention_is_named(open_shrunk):
    tracer, item = mogr.Tracer(open_shrunk("qwen3.5-0.8b")), question()
    assert 0 not in tracer.attention_layers
    for ask in (lambda: tracer.attention(item, layers=[0]), lambda: tracer.ablate_heads([item], [(0, 0)])):
        with pytest.raises(mogr.MogrError, match=r"layer 0 of .* has no attention"):
            ask()
    unedited = mogr.score(tracer.backbone, [item], "vt")[0].logits
    assert gap(tracer.knockout([item], "caption", "last", 1)[0, 0], unedited) < TOLERANCE


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-4-e2b"])
def test_the_lens_gives_the_models_own_logits_at_every_token_and_keeps_gradients(name, open_shrunk):
    backbone, item = open_shrunk(name), question()
    tracer = mogr.Tracer(backbone)
    residuals = tracer.token_residuals(item, layers=[-1])[:, 0].requires_grad_()
    found = tracer.vocabulary_lens(residuals)
    with torch.no_grad():
        expected = backbone.model(**from_pixels(backbone, item, tracer.prompt(item))).logits[0]
    assert gap(found.detach(), expected) < 1e-4
    found[3, 7].backward()
    assert residuals.grad.any(1).nonzero().tolist() == [[3]]
    inside = []
    with tracer.model.trace(**next(tracer.batches([item], "vt")).inputs):
        tracer.vocabulary_lens(tracer.model.layers[0].output)
        inside.append(tracer.vocabulary_lens(tracer.model.layers[-1].output[0]))
    assert gap(inside[0], expected) < 1e-4


def test_bad_spans_heads_and_windows_are_refused(tiny):
    tracer, items = mogr.Tracer(tiny), [question()]
    for ask, message in (
        (lambda: tracer.knockout(items, "caption", "hint"), "no span 'hint'"),
        (lambda: tracer.knockout(items, "options", "caption"), "caption comes before options"),
        (lambda: tracer.knockout(items, "caption", "last", 0), "at least 1"),
        (lambda: tracer.patch_span(items, "last", "keys"), "component must be"),
        (lambda: tracer.ablate_heads(items, [(0, 2)]), "heads 0 to 1"),
    ):
        with pytest.raises(mogr.MogrError, match=message):
            ask()


def test_the_knockout_baseline_picks_as_the_tracer_does(tiny, items):
    tracer = mogr.Tracer(tiny)
    method, chosen = AttentionKnockout(tiny, tracer, 2), [replace(item, hint="Look.") for item in items[:6]]
    picks = torch.tensor(method.answer([(item, "vt") for item in chosen], method.settings))
    assert {(each["first layer"], each["last layer"]) for each in method.settings} == {(0, 1), (1, 2), (0, 2)}
    for column, setting in zip(picks.T, method.settings, strict=True):
        first, last = setting["first layer"], setting["last layer"]
        expected = tracer.knockout(chosen, "caption", setting["target"], last - first + 1)[:, first].argmax(-1)
        assert torch.equal(column, expected)
    assert len(picks.unique(dim=1).T) > 1


def test_a_tracer_takes_a_loaded_model(tiny, tiny_model):
    model = AutoModelForImageTextToText.from_pretrained(tiny_model, dtype=torch.float32, attn_implementation="eager")
    processor = AutoProcessor.from_pretrained(tiny_model)
    own = mogr.Tracer(model, processor=processor, answer_prefix="")
    sweeps = [each.knockout([question()], "caption", "options") for each in (own, mogr.Tracer(tiny))]
    assert gap(*sweeps) < TOLERANCE
    with pytest.raises(mogr.MogrError, match="has its settings already"):
        mogr.Tracer(tiny, processor=processor)
