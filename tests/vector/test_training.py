from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from transformers import AutoModelForImageTextToText

import mogr
from mogr.data.drawn.drawing import INK, WHITE, Drawing, Symbol
from mogr.data.drawn.replay import SYMBOLS
from mogr.vector.config import ChoiceSettings, TrainingSettings
from mogr.vector.dropout import QuickDropout
from mogr.vector.export import export_adapter
from mogr.vector.module import VectorModule
from mogr.vector.recipes import plan_steps
from mogr.vector.training import train
from tests.architectures import FAMILIES, UNPLANNED
from tests.plain import gap, logits, mixed_items, plain_inputs, plain_logits, question

QUICK = TrainingSettings(rank=2, epochs=2, batch_size=2, learning_rate=1e-2, checkpoint_seconds=0)


def distance(first, second):
    assert first.weights.keys() == second.weights.keys()
    return max(gap(first.weights[name], second.weights[name]) for name in first.weights)


@pytest.fixture
def gradients(monkeypatch):
    """Each step's gradients, before clipping."""
    seen, backward = [], VectorModule._backward

    def spy(module, step):
        losses = backward(module, step)
        assert all(part.training for part in module.backbone.decoder.modules())
        seen.append(torch.cat([weight.grad.flatten() for weight in module.vector]))
        return losses

    monkeypatch.setattr(VectorModule, "_backward", spy)
    return seen


@pytest.mark.parametrize("name", [*FAMILIES, *UNPLANNED])
def test_each_family_trains_and_exports_for_stock_peft(open_shrunk, name, tmp_path):
    backbone = open_shrunk(name)
    (base,) = mogr.score(backbone, [question()], ["vt"])
    stored = train(backbone, mixed_items()[::3], replace(QUICK, gradient_checkpointing=True))
    assert mogr.score(backbone, [question()], ["vt"]) == [base]
    adapter = mogr.Adapter.load(backbone, stored)
    with adapter.at(0.5):
        (tuned,) = mogr.score(backbone, [question()], ["vt"])
    adapter.remove()
    export_adapter(stored.scaled(0.5), tmp_path)
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(backbone.name), tmp_path)
    reloaded = plain_logits(model, backbone.template.processor, tuned, question().image)
    assert gap(reloaded, tuned.logits) < 1e-5 < 1e-2 < gap(reloaded, base.logits)


@pytest.mark.parametrize(
    ("recipe", "rates"), [("paper", [1] * 8), ("consistency", [1, 1, 1, 0.5]), ("invariance", [1, 1, 1, 0.5])]
)
def test_training_equals_a_plain_peft_loop(tiny, tmp_path, gradients, monkeypatch, recipe, rates):
    settings = TrainingSettings(recipe=recipe, rank=2, learning_rate=1e-2, dropout=0, batch_size=4, epochs=4)
    train(tiny, mixed_items(), replace(settings, learning_rate=0)).write(tmp_path)
    gradients.clear()
    monkeypatch.setattr(tiny, "batch_tokens", 500)  # Each step then takes several passes.
    trained = train(tiny, mixed_items(), settings)

    model = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(tiny.name), tmp_path, is_trainable=True
    )

    def answer(item, condition):
        (prompt,) = tiny.prompts([(item, condition)])
        images = {} if condition == "t" else {"images": [[item.image.load()]]}
        return model(**plain_inputs(tiny.template.processor, prompt.text, **images)).logits[0, -1].log_softmax(-1)

    def loss(item, condition):
        tuned, letters = answer(item, condition), tiny.template.letter_ids(len(item.options))
        cross_entropy = -tuned[letters[item.correct_index]] * (2 if item.label == "text" and recipe != "paper" else 1)
        if recipe == "paper" and item.label == "vision":
            return cross_entropy
        with torch.no_grad(), model.disable_adapter():
            base = answer(item, condition if recipe == "paper" else item.label[0])
        kl = torch.nn.functional.kl_div(tuned, base, reduction="sum", log_target=True)
        if recipe == "paper":
            return cross_entropy + 2 * kl
        own = recipe == "invariance" and item.label == "vision" and not item.uid.startswith("everyday")
        target = answer(item, "v").detach() if own else base
        distance = torch.nn.functional.huber_loss(*(each[letters] - each[letters].mean() for each in (tuned, target)))
        if own:
            return cross_entropy + 0.5 * kl + 2 * distance
        share = 1 if item.label == "text" else 0 if item.uid == "everyday-open" else 0.5
        return share * cross_entropy + 2 * kl + distance

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights)
    for step, fast, rate in zip(plan_steps(mixed_items(), settings), gradients, rates, strict=True):
        optimizer.zero_grad()
        for example in step:
            (loss(*example.query) / len(step)).backward()
        assert gap(torch.cat([weight.grad.flatten() for weight in weights]), fast) < 1e-3 * fast.abs().max()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.param_groups[0]["lr"] = rate * settings.learning_rate
        optimizer.step()
    assert distance(trained, replace(trained, weights=get_peft_model_state_dict(model))) < 1e-3


def test_gradient_checkpointing_keeps_the_gradients(tiny, gradients):
    for checkpointing in (False, True):
        settings = replace(QUICK, recipe="paper", batch_size=5, decay=0, gradient_checkpointing=checkpointing)
        train(tiny, mixed_items(), settings)
    off, on = torch.stack(gradients).chunk(2)
    assert off[-1].count_nonzero() == len(off[-1]) and gap(off, on) < 1e-6


@pytest.mark.parametrize("needs_checkpointing", [False, True])
def test_running_out_of_memory_shrinks_the_pass_before_it_turns_checkpointing_on(
    tiny, monkeypatch, needs_checkpointing
):
    settings = replace(QUICK, dropout=0, batch_size=4, epochs=3)  # Other batches draw other dropout.
    expected, forward, passes = train(tiny, mixed_items(), settings), tiny.forward, []
    monkeypatch.setattr(tiny, "batch_tokens", 8192)

    def short_of_memory(batch):
        if tiny.decoder.training:
            checkpointing, (rows, tokens, _) = (
                tiny.decoder.is_activation_checkpointing,
                batch.inputs["inputs_embeds"].shape,
            )
            if (needs_checkpointing and not checkpointing) or (len(batch.indices) > 1 and rows * tokens > 200):
                raise torch.OutOfMemoryError
            passes.append(checkpointing)
        return forward(batch)

    monkeypatch.setattr(tiny, "forward", short_of_memory)
    assert distance(train(tiny, mixed_items(), settings), expected) < 1e-4
    assert set(passes) == {needs_checkpointing} and tiny.batch_tokens == 8192  # Scoring keeps its own batches.


def test_a_prompt_that_never_fits_is_a_clear_error(tiny, monkeypatch):
    forward = tiny.forward
    out_of_memory = mock.Mock(side_effect=torch.OutOfMemoryError)
    monkeypatch.setattr(tiny, "forward", lambda batch: (out_of_memory if tiny.decoder.training else forward)(batch))
    with pytest.raises(mogr.MogrError, match=r"too little memory to train on \d+ tokens.*--quantize"):
        train(tiny, mixed_items(), QUICK)


def test_float16_gradients_are_scaled_so_that_small_ones_survive(tiny, tiny_model, gradients):
    faint = TrainingSettings(recipe="paper", rank=2, dropout=0, epochs=1, text_weight=1e-5, kl_weight=0)
    items = [question("a", label="text"), question("b", label="text", caption="An eel.")]
    for backbone in (tiny, mogr.load_backbone(model=tiny_model, answer_prefix="", dtype="float16")):
        train(backbone, items, faint)
    full, half = gradients
    assert (full - half).norm() < 0.05 * full.norm()


@pytest.mark.parametrize("name", ["qwen2.5-vl-3b", "qwen3.5-0.8b"])
def test_the_paper_recipe_averages_qwens_loss_over_the_letter_and_the_end_of_the_turn(
    open_shrunk, tmp_path, gradients, name
):
    backbone, items = open_shrunk(name), mixed_items()
    settings = TrainingSettings(recipe="paper", rank=2, dropout=0, epochs=1, learning_rate=0)
    train(backbone, items, settings).write(tmp_path)
    model = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(backbone.name), tmp_path, is_trainable=True
    )
    (step,) = plan_steps(items, settings)
    for example in step:
        item, (prompt,) = example.query[0], backbone.prompts([example.query])
        answered = f"{prompt.text}{'ABCDE'[item.correct_index]}<|end|>\n"
        inputs = plain_inputs(backbone.template.processor, answered, images=[[item.image.load()]])
        labels = inputs["input_ids"].masked_fill(torch.arange(len(prompt) + 3) < len(prompt), -100)
        (model(**inputs, labels=labels).loss / len(step)).backward()  # The KL has no gradient while B is zero.
    expected = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])
    assert gap(gradients[0], expected) < 1e-4 * expected.abs().max()


def test_the_paper_recipe_lists_a_text_item_twice_with_its_kl():
    items = [question("v"), question("t", label="text")]
    for text_weight, listings in ((2, 2), (1.5, 2), (1, 1)):
        (step,) = plan_steps(items, TrainingSettings(recipe="paper", epochs=1, text_weight=text_weight))
        text = [example for example in step if example.query[0].uid == "t"]
        assert len(text) == len(step) - 1 == listings
        assert sum(e.answer_weight for e in text) == text_weight == sum(e.kl_weight for e in text) / 2


@pytest.mark.parametrize("recipe", ["invariance", "consistency"])
def test_the_default_recipes_show_the_datas_own_adversarial_caption(recipe):
    paid, supplied = mogr.add_captions([question("paid", caption=None, adv_caption="An eel."), question(caption=None)])
    settings = TrainingSettings(recipe=recipe, epochs=1000, p_everyday=0)
    shown = Counter(e.query[0].caption for step in plan_steps([paid, supplied], settings) for e in step)
    assert shown["An eel."] == pytest.approx(250, abs=40)
    assert shown[supplied.adv_caption] < 20  # mogr's own is one of the many that are written afresh.


def test_a_checkpoint_of_other_steps_is_not_resumed(tiny, tmp_path):
    train(tiny, mixed_items(), replace(QUICK, recipe="paper"), checkpoint=tmp_path / "last.ckpt")
    assert (
        distance(
            train(tiny, mixed_items(), QUICK, checkpoint=tmp_path / "last.ckpt"), train(tiny, mixed_items(), QUICK)
        )
        == 0
    )


@pytest.mark.parametrize(("bits", "tolerance"), [("4bit", 0.5), ("8bit", 0.05)])
def test_a_quantized_model_scores_and_trains_a_vector_for_the_whole_one(open_shrunk, bits, tolerance):
    whole = open_shrunk("qwen2.5-vl-3b")
    small = mogr.load_backbone(model=whole.name, answer_prefix="", quantize=bits)
    packed = {module for module in small.model.modules() if "bit" in type(module).__name__}
    assert len(packed) == 3 * 7 and packed <= set(small.decoder.modules())
    exact, rounded = (logits(mogr.score(each, mixed_items())) for each in (whole, small))
    assert 0 < (exact - rounded).norm() < tolerance * exact.norm()
    assert small.encoder.can_batch == (bits == "4bit")

    items = [question(label="text")]
    stored = train(small, items, replace(QUICK, recipe="paper", epochs=8, kl_weight=0))
    for backbone in (small, whole):
        (before,) = mogr.score(backbone, items, ["vt"])
        adapter = mogr.Adapter.load(backbone, stored)
        (after,) = mogr.score(backbone, items, ["vt"])
        adapter.remove()
        assert after.correct and after.logits[1] > before.logits[1] + 1


def test_a_seed_reproduces_a_run(tiny):
    first, again, other = (train(tiny, mixed_items(), replace(QUICK, seed=seed)) for seed in (1, 1, 2))
    assert distance(first, again) == 0 < distance(first, other)


@pytest.mark.parametrize("finished_steps", [1, 2, 3, 4])
def test_a_stopped_run_resumes_to_the_same_adapter(tiny, tmp_path, gradients, monkeypatch, finished_steps):
    checkpoint, expected = tmp_path / "last.ckpt", train(tiny, mixed_items(), QUICK)
    gradients.clear()

    def stop(module, *_):
        if module.global_step == finished_steps:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(VectorModule, "on_train_batch_start", stop)
        patch.setattr(VectorModule, "on_train_end", stop)
        train(tiny, mixed_items(), QUICK, checkpoint=checkpoint)
    saved = torch.load(checkpoint, weights_only=True)["state_dict"]
    assert sum(map(torch.numel, saved.values())) == sum(map(torch.numel, expected.weights.values()))
    assert distance(train(tiny, mixed_items(), QUICK, checkpoint=checkpoint), expected) == 0
    assert len(gradients) == 4


def test_the_paper_recipe_shows_captions_as_often_as_asked():
    items = [question(str(number), caption="true", adv_caption="adversarial") for number in range(1000)]
    settings = TrainingSettings(recipe="paper", p_dropped=0.1, p_adversarial=0.6, p_true=0.3)
    shown = Counter((e.query[0].caption, e.query[1]) for step in plan_steps(items, settings) for e in step)
    assert shown == pytest.approx({(None, "v"): 200, ("adversarial", "vt"): 1200, ("true", "vt"): 600}, abs=60)


def test_the_consistency_recipe_names_every_option_alike_and_refers_to_the_grounded_modality():
    (supplied,) = mogr.add_captions([question(options=("zebra", "quail", "newt"), caption=None)])
    natural, text = question("n", caption="Its own."), question("t", label="text")
    settings = TrainingSettings(recipe="consistency", epochs=1200, p_everyday=0)
    examples = [example for step in plan_steps([supplied, natural, text], settings) for example in step]
    assert {example.reference for example in examples} == {(supplied, "v"), (natural, "v"), (text, "t")}
    captions = {item: [e.query[0].caption for e in examples if e.reference[0] == item] for item in (supplied, natural)}
    named = [sum(option in (caption or "") for caption in captions[supplied]) for option in supplied.options]
    assert named == pytest.approx([300] * 3, abs=45)
    assert captions[natural].count("Its own.") == pytest.approx(300, abs=45)
    assert {example.query for example in examples if example.reference[0] == text} == {(text, "vt"), (text, "t")}
    assert settings.learning_rate == 5e-4


def test_replay_data_is_shown_as_often_as_asked():
    items = [question(), question("t", label="text")]
    shown = [
        e.reference[0] for step in plan_steps(items, TrainingSettings(recipe="consistency", epochs=1000)) for e in step
    ]
    expected = {items[0].uid: 400, "t": 400, "everyday-symbol": 450, "everyday-open": 150}
    expected |= {"everyday-passage": 300, "everyday-fact": 300}
    assert Counter("-".join(item.uid.split("-")[:2]) for item in shown) == pytest.approx(expected, abs=50)
    replay = [item for item in shown if item not in items]
    assert Counter(item.correct_index for item in replay) == pytest.approx(dict.fromkeys(range(4), 300), abs=50)
    assert all(len(set(item.options)) == 4 for item in replay)


def test_the_font_has_every_symbol():
    pictures = {Drawing((Symbol(each, 256, 256, 99, INK),), WHITE).png() for each in [*SYMBOLS.values(), "\u4e00"]}
    assert len(pictures) == len(SYMBOLS) + 1


def test_a_consistency_vector_is_not_stretched_past_its_target_w():
    assert [max(ChoiceSettings().strengths(recipe)) for recipe in ("consistency", "paper")] == [1, 2]
    assert ChoiceSettings(w_grid="3").strengths("consistency") == [0, 3]


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_quick_dropout_behaves_like_torchs(p):
    torch.manual_seed(0)
    ones = torch.ones(100_001, 4)
    quick, usual = QuickDropout(p)(ones), torch.nn.Dropout(p)(ones)
    assert gap(quick.unique(), usual.unique()) < 1e-4
    assert gap((quick == 0).float().mean(0), p) < 0.005 and gap(quick.T.corrcoef(), torch.eye(4)) < 0.01
    assert torch.equal(QuickDropout(p).eval()(ones), ones)
