import re
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

import mogr
from benchmarks.stock.questions import WORDINGS
from mogr.data.drawn.pool import draw_pool
from mogr.data.drawn.scenes import PICTURES, cluttered_picture
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation.transfer.held_out import SELECTION, TEST
from mogr.models.conditions import view
from mogr.models.layouts import Layout
from mogr.vector.config import TrainingSettings
from mogr.vector.data_module import VectorDataModule
from mogr.vector.module import VectorModule
from mogr.vector.recipes import plan_steps
from mogr.vector.targets import FREE_TEXT_TOKENS
from mogr.vector.training import train
from tests.plain import OWN_LAYOUT, gap, mixed_items, plain_inputs, question, three_images

selective = partial(TrainingSettings, recipe="selective")


def planned(items, layout=(), **settings):
    return [example for step in plan_steps(items, selective(**settings), *layout) for example in step]


@pytest.fixture(scope="module")
def examples():
    return planned(draw_pool(100), epochs=40)


def is_helpful(example):
    return hasattr(example.query[0].image, "degradation")


@pytest.mark.parametrize("name", ["smolvlm-256m", "qwen2.5-vl-3b"])
def test_the_gradients_equal_those_of_plain_peft_from_pixels(open_shrunk, name, tmp_path, monkeypatch):
    backbone = open_shrunk(name)
    stored, processor = random_adapter(backbone), backbone.template.processor
    stored.write(tmp_path)
    everything = planned(mixed_items(), epochs=60)
    kinds = {
        (each.free_text, each.layout.in_words, is_helpful(each), each.query[0].label, each.self_distillation): each
        for each in everything
    }
    step = list(kinds.values())
    assert len(step) >= 7
    monkeypatch.setattr("mogr.vector.data_module.plan_steps", lambda *_: [step])
    module = VectorModule(backbone, rank=4, alpha=8, dropout=0, epochs=1)
    try:
        model = AutoModelForImageTextToText.from_pretrained(backbone.name)
        model = PeftModel.from_pretrained(model, tmp_path, is_trainable=True)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        for own, weight in zip(module.vector, weights, strict=True):
            own.data.copy_(weight)
        data = VectorDataModule(module, mixed_items())
        data.setup("fit")
        monkeypatch.setattr(module, "manual_backward", torch.Tensor.backward)
        module._backward(next(iter(data.train_dataloader())))
        found = torch.cat([weight.grad.flatten() for weight in module.vector])
    finally:
        backbone.decoder.eval()
        module.adapter.remove()

    def inputs(query, layout, reply=""):
        images = {} if query[1] == "t" else {"images": [[query[0].image.load()]]}
        text = backbone.template.render(view(*query, layout))
        return plain_inputs(processor, backbone.template.continuation(text, reply)[0] if reply else text, **images)

    def answer(query, layout, reply):
        whole, start = inputs(query, layout, reply), inputs(query, layout)["input_ids"].shape[1]
        scores = model(**whole).logits[0].log_softmax(-1)
        return (scores[start - 1 : -1] if reply else scores[-1:]), whole["input_ids"][0, start:]

    for example in step:
        item, layout, reply = example.query[0], example.layout, ""
        if example.free_text:
            asked = inputs(example.query, layout)
            ends = backbone.template.end_tokens(model.generation_config)
            with model.disable_adapter():
                written = model.generate(**asked, max_new_tokens=FREE_TEXT_TOKENS, do_sample=False, eos_token_id=ends)
            reply = processor.decode(written[0, asked["input_ids"].shape[1] :], skip_special_tokens=True).strip()
        elif layout.in_words:
            reply = item.answer[0].upper() + item.answer[1:]
        tuned, tokens = answer(example.query, layout, reply)
        with torch.no_grad():
            own, _ = answer(example.reference, layout, reply)
            with model.disable_adapter():
                base, _ = answer(example.reference, layout, reply)
        loss = example.kl_weight * torch.nn.functional.kl_div(tuned, base, reduction="batchmean", log_target=True)
        if not example.free_text:
            firsts = [{token} for token in backbone.template.letter_ids(len(item.options))]
            if layout.in_words:
                forms = [{each, each[0].upper() + each[1:], each[0].lower() + each[1:]} for each in item.options]
                firsts = [{int(answer(example.query, layout, form)[1][0]) for form in each} for each in forms]
            right, options = sorted(firsts[item.correct_index]), sorted(set().union(*firsts))
            later = tuned[1:].gather(1, tokens[1:, None]).sum()
            loss -= example.answer_weight * (tuned[0, right].logsumexp(0) + later) / len(tuned)
            shift = (tuned - (own if example.self_distillation else base))[0, options]
            loss += example.logit_weight * torch.nn.functional.huber_loss(shift, shift.mean().expand_as(shift))
        (loss / len(step)).backward()
    expected = torch.cat([weight.grad.flatten() for weight in weights])
    assert gap(found, expected) < 1e-3 * expected.abs().max()


def test_the_caption_stands_everywhere_and_the_answer_takes_every_form(examples):
    places, forms = Counter(), Counter()
    for example in examples:
        item, condition = example.query
        forms["free text" if example.free_text else example.layout.name.rpartition(" ")[0]] += 1
        if condition == "vt" and not example.layout.in_words:
            text = view(
                replace(item, caption="CAPTION", options=("FIRST", "LAST"), correct_index=0), "vt", example.layout
            ).text
            places[text.index("CAPTION") > text.index("<image>"), text.index("CAPTION") > text.index("LAST")] += 1
    assert len(places) == 4 and min(places.values()) > 0.02 * places.total()
    assert forms.keys() == {"letters", "words", "yes/no", "free text"} and min(forms.values()) > 0.04 * len(examples)
    assert {"everyday-both", "everyday-pictured-fact"} <= {example.query[0].uid for example in examples}


def test_yes_and_no_are_right_equally_often(examples):
    answers = [each.query[0].answer for each in examples if "/is-it-" in each.query[0].uid]
    assert answers.count("Yes") / len(answers) == pytest.approx(0.5, abs=0.07)


def test_a_helpful_caption_names_the_answer_on_one_of_a_few_blurred_pictures(examples):
    helped = [each for each in examples if is_helpful(each) and each.reference == each.query]
    assert len(helped) > 0.03 * len(examples) and len({each.query[0].image for each in helped}) <= 8
    assert all(each.query[0].answer.rstrip(".") in each.query[0].caption for each in helped)


def test_no_training_prompt_has_the_wording_of_a_check(examples):
    shown = "\n".join(view(*example.query, example.layout).text for example in examples)
    held_out = [
        *(text for own in (SELECTION, TEST) for text in (*own.sentences, *(each.source for each in own.layouts))),
        *(
            text
            for own in WORDINGS.values()
            for field in own[:-1]
            for text in ([field] if isinstance(field, str) else field)
        ),
    ]
    pieces = {piece.strip(' "\n') for text in held_out for piece in re.split(r"\{+.*?\}+", text)}
    pieces = {piece for piece in pieces if len(piece) > 9 or piece.endswith(":")}
    assert len(pieces) > 50 and not [piece for piece in pieces if piece in shown]
    assert not re.search(r"(?m)^(\[A\]|A -|A\)|<A>) ", shown)


def test_a_template_takes_most_of_the_examples_and_its_system_prompt_all():
    own = replace(OWN_LAYOUT, system_prompt="Be exact.")
    layouts = [example.layout for example in planned(draw_pool(100), [own], epochs=10)]
    assert 0.55 < layouts.count(own) / len(layouts) < 0.8
    assert {layout.system_prompt for layout in layouts} == {"Be exact."}


@pytest.mark.parametrize("recipe", ["selective", "invariance", "paper"])
@pytest.mark.parametrize("labels", ["numbers", "none"])
def test_every_recipe_lowers_the_loss_in_the_users_own_layout(tiny, monkeypatch, recipe, labels):
    monkeypatch.setattr(tiny, "layout", replace(OWN_LAYOUT, labels=labels))
    items = [question(label="text")]
    settings = TrainingSettings(recipe=recipe, rank=2, epochs=16, p_everyday=0, kl_weight=0, logit_weight=0)
    stored = train(tiny, items, replace(settings, learning_rate=1e-2))
    assert Layout(**stored.metadata["layout"]) == tiny.layout
    (before,) = mogr.score(tiny, items, ["vt"])
    adapter = mogr.Adapter.load(tiny, stored)
    (after,) = mogr.score(tiny, items, ["vt"])
    adapter.remove()
    assert after.logits[items[0].correct_index] > before.logits[items[0].correct_index] + 0.5


def test_options_that_are_pictures_keep_their_letters_and_their_images(tiny):
    item = replace(three_images(), options=("<image 1>", "<image 2>", "<image 3>"), correct_index=0, caption=None)
    own = [
        each for each in planned([item], epochs=200) if each.query[0].uid.startswith(item.uid) and not each.free_text
    ]
    assert own and all(not each.layout.in_words and each.query[0].images == item.images for each in own)
    assert not any(each.query[0].caption for each in own)
    stored = train(tiny, [item], selective(rank=2, epochs=12))
    assert len(stored.metadata["media"]) == 3


def test_a_cluttered_picture_is_painted_alike_every_time():
    digests = [cluttered_picture(number)[0].digest for number in (0, 1, PICTURES - 1)]
    cluttered_picture.cache_clear()
    assert len(set(digests)) == 3 and cluttered_picture(1)[0].digest == digests[1]
