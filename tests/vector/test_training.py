from collections import Counter
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

import mogr
from mogr.vector.dropout import QuickDropout
from mogr.vector.export import export_adapter
from mogr.vector.module import VectorModule
from mogr.vector.recipes import plan_steps
from mogr.vector.settings import TrainingSettings
from mogr.vector.training import train
from tests.plain import gap, mixed_items, plain_inputs, plain_logits, question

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


def test_each_family_trains_and_exports_for_stock_peft(backbone, tmp_path):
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


def test_training_equals_a_plain_peft_loop(tiny, tmp_path, gradients, monkeypatch):
    settings = replace(QUICK, dropout=0, batch_size=4, epochs=3)
    train(tiny, mixed_items(), replace(settings, learning_rate=0)).write(tmp_path)
    gradients.clear()
    monkeypatch.setattr(tiny, "batch_tokens", 500)  # Each step then takes several passes.
    train(tiny, mixed_items(), settings)

    model = PeftModel.from_pretrained(
        AutoModelForImageTextToText.from_pretrained(tiny.name), tmp_path, is_trainable=True
    )
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate)
    for step, fast in zip(plan_steps(mixed_items(), settings), gradients, strict=True):
        optimizer.zero_grad()
        for (item, condition), *_ in step:
            (prompt,) = tiny.prompts([(item, condition)])
            inputs = plain_inputs(tiny.template.processor, prompt.text, images=[[item.image.load()]])
            tuned = model(**inputs).logits[0, -1].log_softmax(-1)
            loss = -tuned[prompt.letter_ids[item.correct_index]]
            if item.label == "text":
                with torch.no_grad(), model.disable_adapter():
                    base = model(**inputs).logits[0, -1].log_softmax(-1)
                loss = 2 * loss + 2 * torch.nn.functional.kl_div(tuned, base, reduction="sum", log_target=True)
            (loss / len(step)).backward()
        assert gap(torch.cat([weight.grad.flatten() for weight in weights]), fast) < 1e-3 * fast.abs().max()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()


def test_gradient_checkpointing_keeps_the_gradients(tiny, gradients):
    for checkpointing in (False, True):
        train(tiny, mixed_items(), replace(QUICK, gradient_checkpointing=checkpointing))
    off, on = torch.stack(gradients).chunk(2)
    assert off[-1].count_nonzero() == len(off[-1]) and gap(off, on) < 1e-6


def test_running_out_of_memory_turns_checkpointing_on(tiny, monkeypatch):
    expected, forward = train(tiny, mixed_items(), QUICK), tiny.forward

    def short_of_memory(batch):
        if tiny.decoder.training and not tiny.decoder.is_activation_checkpointing:
            raise torch.OutOfMemoryError
        return forward(batch)

    monkeypatch.setattr(tiny, "forward", short_of_memory)
    assert distance(train(tiny, mixed_items(), QUICK), expected) < 1e-5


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
    settings = TrainingSettings(p_dropped=0.1, p_adversarial=0.6, p_true=0.3)
    shown = Counter((e.query[0].caption, e.query[1]) for step in plan_steps(items, settings) for e in step)
    assert shown == pytest.approx({(None, "v"): 200, ("adversarial", "vt"): 1200, ("true", "vt"): 600}, abs=60)


def test_the_consistency_recipe_names_every_option_alike_and_anchors_to_the_grounded_modality():
    (supplied,) = mogr.add_captions([question(options=("zebra", "quail", "newt"), caption=None)])
    natural, text = question("n", caption="Its own."), question("t", label="text")
    settings = TrainingSettings(recipe="consistency", epochs=1200)
    examples = [example for step in plan_steps([supplied, natural, text], settings) for example in step]
    assert {example.anchor for example in examples} == {(supplied, "v"), (natural, "v"), (text, "t")}
    captions = {item: [e.query[0].caption for e in examples if e.anchor[0] == item] for item in (supplied, natural)}
    named = [sum(option in (caption or "") for caption in captions[supplied]) for option in supplied.options]
    assert named == pytest.approx([300] * 3, abs=45)
    assert captions[natural].count("Its own.") == pytest.approx(300, abs=45)
    assert {example.query for example in examples if example.anchor[0] == text} == {(text, "vt")}
    assert settings.learning_rate == 5e-4


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_quick_dropout_behaves_like_torchs(p):
    torch.manual_seed(0)
    ones = torch.ones(100_001, 4)
    quick, usual = QuickDropout(p)(ones), torch.nn.Dropout(p)(ones)
    assert gap(quick.unique(), usual.unique()) < 1e-4
    assert gap((quick == 0).float().mean(0), p) < 0.005 and gap(quick.T.corrcoef(), torch.eye(4)) < 0.01
    assert torch.equal(QuickDropout(p).eval()(ones), ones)
