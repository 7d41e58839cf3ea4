"""Steering, ablation and splicing, each against a plain hook on the model's own forward pass from pixels."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from sae_lens import TopKSAE, TopKSAEConfig
from torch.nn.functional import kl_div
from torch.testing import assert_close

import mogr
from mogr.models.layouts import LAYOUTS
from mogr.runs.journal import NO_JOURNAL
from mogr.sae.ablation import Ablation
from mogr.sae.editing import opening_length
from mogr.sae.splicing import measure_loss_recovered
from mogr.sae.steering import Steering
from mogr.sae.stored import write_sae
from mogr.tracing.sae_ablation import SaeAblations
from tests.plain import logits, mixed_items, picture, plain_inputs, question

LAYER, FEATURE, CLOSE = 0, 5, {"atol": 2e-4, "rtol": 1e-3}
ITEMS = mixed_items()[:2]
"""They share an image and a caption, and differ in length, so a batch of them is padded."""
SOME_FAMILIES = pytest.mark.parametrize("family", ["smolvlm-256m", "qwen3-vl-4b", "gemma-3-4b"])


def random_sae(backbone, folder):
    torch.manual_seed(0)
    sae = TopKSAE(TopKSAEConfig(d_in=backbone.width, d_sae=2 * backbone.width, k=8))
    sae.W_dec.data = torch.nn.functional.normalize(sae.W_dec.data)
    sae.W_enc.data = sae.W_dec.data.T / 2
    write_sae(sae, folder, torch.ones(sae.cfg.d_sae), hook_layer=LAYER)
    return sae.requires_grad_(False)


@contextmanager
def hooked(backbone, change):
    """`change` edits the residuals of the only row, [tokens, d], in place."""

    def hook(_layer, _inputs, output):
        change((output[0] if isinstance(output, tuple) else output)[0])

    with torch.no_grad(), backbone.decoder.layers[LAYER].register_forward_hook(hook):
        yield


def inputs_of(backbone, prompt, text=None):
    images = [[image.load() for image in prompt.view.media]]
    return plain_inputs(backbone.template.processor, text or prompt.text, images=images)


def plain_logits(backbone, prompt, change, text=None):
    with hooked(backbone, change):
        return backbone.model(**inputs_of(backbone, prompt, text)).logits[0]


def adding(vector, where):
    def change(x):
        x[where] += vector

    return change


def positions_of(backbone, prompt, span):
    if span in ("all", "reply"):
        return slice(opening_length(backbone) if span == "all" else len(prompt) - 1, None)
    return prompt.span_indices[span]


def assert_steered_scores(backbone, folder, items, span):
    vector, base = 3 * random_sae(backbone, folder).W_dec[FEATURE], logits(mogr.score(backbone, items, "vt"))
    found = logits(Steering(backbone, folder, FEATURE, 3, span).score(items, "vt"))
    plain = [
        plain_logits(backbone, prompt, adding(vector, positions_of(backbone, prompt, span)))[-1, prompt.letter_ids]
        for prompt in backbone.prompts([(item, "vt") for item in items])
    ]
    assert_close(found, torch.cat(plain), **CLOSE)
    assert (found - base).abs().max() > 2e-3 and logits(mogr.score(backbone, items, "vt")).equal(base)


def assert_steered_writing(backbone, folder, span):
    vector = 8 * random_sae(backbone, folder).W_dec[FEATURE]
    ends, plain = backbone.template.end_tokens(backbone.model.generation_config), []
    for prompt in backbone.prompts([(item, "vt") for item in ITEMS], "Why?"):
        on_prompt = adding(vector, positions_of(backbone, prompt, span))
        on_reply = adding(vector * (span in ("all", "reply")), 0)
        with hooked(backbone, lambda x, first=on_prompt, later=on_reply: (first if len(x) > 1 else later)(x)):
            greedy = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": ends, "max_new_tokens": 4}
            tokens = backbone.model.generate(**inputs_of(backbone, prompt), **greedy)[0, len(prompt) :].tolist()
        kept = [token for token in tokens if token not in ends]
        plain.append(backbone.template.tokenizer.decode(kept, skip_special_tokens=True))
    steered, base = (Steering(backbone, folder, FEATURE, w, span).generate(ITEMS, "Why?", max_tokens=4) for w in (8, 0))
    assert steered == plain
    return steered != base


def test_steering_at_the_options_in_every_family(backbone, tmp_path):
    assert_steered_scores(backbone, tmp_path, ITEMS, "options")
    assert_steered_writing(backbone, tmp_path, "options")
    assert assert_steered_writing(backbone, tmp_path, "reply")


@pytest.mark.parametrize("span", ["caption", "image", "image 2", "question", "option 2", "request", "last", "all"])
def test_steering_at_each_span_under_a_template_with_several_images(tiny, tmp_path, monkeypatch, span):
    monkeypatch.setattr(tiny, "layout", LAYOUTS["caption-after-options"])
    several = question(
        image=None, images=[picture(30, 30, 1), picture(40, 20, 2)], question="Is <image 2> like <image 1>?"
    )
    assert_steered_scores(tiny, tmp_path, [several, replace(several, uid="r", options=("x", "y"))], span)


@pytest.mark.parametrize("family", ["smolvlm-256m", "gemma-3-4b"])
@pytest.mark.parametrize("span", ["last", "all"])
def test_steered_writing_finds_the_span_behind_the_padding(backbone, tmp_path, span):
    assert assert_steered_writing(backbone, tmp_path, span)


@pytest.mark.parametrize("span", ["question", "last", "reply"])
def test_steering_an_answer_in_words(tiny, tmp_path, monkeypatch, span):
    monkeypatch.setattr(tiny, "layout", LAYOUTS["words"])
    vector, item = 3 * random_sae(tiny, tmp_path).W_dec[FEATURE], question(options=("123", "45"))
    (prompt,), plain = tiny.prompts([(item, "vt")]), []
    for reply in tiny.continued([prompt] * 2, item.options):
        change = adding(vector, positions_of(tiny, prompt, span))
        predicted = plain_logits(tiny, prompt, change, reply.text)[len(prompt) - 1 : -1].log_softmax(-1)
        plain.append(predicted.gather(1, reply.ids[len(prompt) :, None]).sum())
    assert_close(logits(Steering(tiny, tmp_path, FEATURE, 3, span).score([item], "vt")), torch.stack(plain), **CLOSE)


def test_steering_that_would_do_nothing_is_refused(tiny, tmp_path):
    for layer in (0, 1):
        random_sae(tiny, tmp_path / f"layer{layer}")
    usual = {"sae": tmp_path / "layer0", "feature": 0, "strength": 1}
    for given, message in (
        ({"span": "option"}, "no span 'option'"),
        ({"span": "hint"}, "none of these prompts has the span 'hint'"),
        ({"feature": -1}, "has features 0 to 95"),
        ({"strength": float("nan")}, "finite"),
        ({"sae": tmp_path}, "several layers"),
    ):
        with pytest.raises(mogr.MogrError, match=message):
            Steering(tiny, **usual | given).score(ITEMS, "vt")


@SOME_FAMILIES
@pytest.mark.parametrize("span", ["options", "last"])
def test_an_ablation_and_its_control(backbone, tmp_path, span):
    sae, chosen = random_sae(backbone, tmp_path), np.arange(60).reshape(2, 30)
    ablation, ablations = Ablation(sae, chosen, [0]), SaeAblations(tmp_path, backbone, None, span)
    found = ablations.edited_logits(mogr.Tracer(backbone), ITEMS, LAYER, [ablation], NO_JOURNAL)
    for index, prompt in enumerate(backbone.prompts([(item, "vt") for item in ITEMS])):
        where, count = prompt.span_indices[span], len(prompt.letter_ids)

        def ablate(x, where=where, features=chosen[index]):
            x[where] -= sae.encode(x[where])[:, features] @ sae.W_dec[features]

        def control(x, where=where, index=index):
            x[where] += ablation.shifts(x[where], [index] * len(where))[1]

        plain = [plain_logits(backbone, prompt, change)[-1, prompt.letter_ids] for change in (ablate, control)]
        assert_close(found[index, :, :count], torch.stack(plain), **CLOSE)
        assert found[index, :, count:].isinf().all()
    assert (found[0, 0] - found[0, 1]).abs().max() > 1e-3


@SOME_FAMILIES
@pytest.mark.parametrize("span", ["all", "last"])
def test_the_loss_recovered(backbone, tmp_path, span):
    sae, mean = random_sae(backbone, tmp_path), torch.randn(backbone.width)
    prompts, losses = backbone.prompts([(item, "vt") for item in ITEMS]), []
    for prompt in prompts:
        first, own = opening_length(backbone) if span == "all" else len(prompt) - 1, []
        for stand_in in (lambda x: x, sae, mean.expand_as, torch.zeros_like):
            found = plain_logits(backbone, prompt, lambda x, at=first, f=stand_in: x[at:].copy_(f(x[at:])))
            own.append(found[first:][~prompt.is_media[first:]].log_softmax(-1))
        losses.append(torch.stack([kl_div(q, own[0], reduction="none", log_target=True).sum(1) for q in own[1:]], 1))
    whole, answer = torch.cat(losses).mean(0), torch.stack([own[-1] for own in losses]).mean(0)
    plain = [1 - whole[0] / whole[1], 1 - answer[0] / answer[1], 1 - whole[0] / whole[2], 2]
    found = measure_loss_recovered(backbone, sae, LAYER, span, mean, [prompts])
    assert list(found) == pytest.approx(list(map(float, plain)), abs=2e-3)
