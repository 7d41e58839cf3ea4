import gc
import weakref

import pytest
import torch

from mogr.models.residuals import ResidualStream
from mogr.tracing.blocks import attention_layers, head_count
from mogr.tracing.neutral import with_token_ids
from mogr.tracing.recording import RecordedPass
from mogr.tracing.span_edits import ActivationPatch, HeadPatch, Knockout, run_edits
from tests.architectures import FAMILIES, UNPLANNED
from tests.plain import gap, picture, question
from tests.tracing.plain_edits import from_pixels, plain_edit

COMPONENTS = ("residual", "attention", "mlp")
TOLERANCE = 2e-5


def two_prompts(backbone):
    """They have one length, and differ in the picture, the order of the options and a late token."""
    items = [question(), question(image=picture(60, 60, 5), options=("dog", "cat", "eel"))]
    prompts = backbone.prompts([(item, "vt") for item in items])
    assert len(prompts[0]) == len(prompts[1])
    ids = prompts[1].ids.clone()
    ids[-2] = ids[-3]  # Llama 4's last token sees only its own chunk.
    return items, [prompts[0], with_token_ids(prompts[1], ids)]


def many_edits(stream, prompt):
    """They start before, within and after the image, at every layer."""
    end, attending = len(prompt), attention_layers(stream)
    image = prompt.is_media.nonzero()[:, 0].tolist() or [4]
    middle = image[len(image) // 2]
    targets = [tuple(range(middle, end - 3)), tuple(range(end - 40, end - 4)), (end - 1,)]
    edits = [
        Knockout(tokens, tuple(attending[at : at + 2]), tuple(range(1, tokens[0], 2)))
        for tokens in targets
        for at in range(len(attending))
    ]
    edits += [
        ActivationPatch(targets[(layer + number) % 3], (layer,), component)
        for number, component in enumerate(COMPONENTS)
        for layer in range(stream.depth)
    ]
    heads = ((attending[0], 0), (attending[-1], head_count(stream) - 1))
    return [*edits, ActivationPatch(tuple(range(end)), (0,), "residual"), HeadPatch((*targets[1], end - 1), heads)]


@pytest.mark.parametrize("name", [*FAMILIES, *UNPLANNED])
def test_knockouts_and_patches_equal_plain_hooks_and_masks_from_pixels(name, open_shrunk, monkeypatch):
    backbone = open_shrunk(name)
    monkeypatch.setattr(backbone, "batch_tokens", 100_000)
    stream, (items, prompts) = ResidualStream(backbone), two_prompts(backbone)
    recorded, source = (RecordedPass(stream, prompt, [*COMPONENTS, "heads"]) for prompt in prompts)
    edits = many_edits(stream, prompts[0])
    found = run_edits(recorded, edits, source)

    inputs, source_inputs = map(from_pixels, [backbone] * 2, items, prompts)
    letters = prompts[0].letter_ids
    expected = torch.stack([plain_edit(backbone.model, inputs, letters, edit, source_inputs) for edit in edits])
    assert gap(found, expected) < TOLERANCE
    unedited = plain_edit(backbone.model, inputs, letters)
    assert gap(recorded.logits, unedited) < TOLERANCE
    effective = {type(edit) for edit, logits in zip(edits, expected, strict=True) if gap(logits, unedited) > 1e-3}
    assert effective == {Knockout, ActivationPatch, HeadPatch}

    monkeypatch.setattr(backbone, "batch_tokens", 1)  # Each edit alone, from its own first layer.
    assert gap(run_edits(recorded, edits, source), expected) < TOLERANCE


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-4-e2b", "qwen3.5-0.8b", "mllama"])
def test_attribution_is_the_slope_of_a_real_head_patch(name, open_shrunk):
    backbone = open_shrunk(name)
    stream, (_, prompts) = ResidualStream(backbone), two_prompts(backbone)
    recorded = RecordedPass(stream, prompts[0], metric=lambda logits: logits[1] - logits[0])
    source, tokens, step = RecordedPass(stream, prompts[1], ["heads"]), tuple(range(5, len(prompts[0]))), 0.05
    estimated = recorded.head_attribution(source, tokens)

    heads = [(layer, head) for layer in attention_layers(stream) for head in range(head_count(stream))]
    own, given, ends = recorded.activations["heads"], source.activations["heads"], []
    for weight in (step, -step):
        source.activations["heads"] = {layer: own[layer].lerp(given[layer], weight) for layer in own}
        logits = run_edits(recorded, [HeadPatch(tokens, (head,)) for head in heads], source)
        ends.append(logits[:, 1] - logits[:, 0])
    slopes = (ends[0] - ends[1]) / (2 * step)
    assert gap([estimated[head] for head in heads], slopes) < 0.02 * slopes.abs().max()


def test_a_pass_skips_the_layers_below_an_edit_and_the_tokens_before_it(tiny):
    stream, (_, prompts) = ResidualStream(tiny), two_prompts(tiny)
    recorded, end, shapes = RecordedPass(stream, prompts[0]), len(prompts[0]), []
    edits = [Knockout((end - 5,), (layer,), (2, 3)) for layer in (2, 1, 1)] + [Knockout((end - 5,), (), (2, 3))]
    hooks = [
        block.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[:2]))
        for block in tiny.decoder.layers
    ]
    found = run_edits(recorded, edits)
    for hook in hooks:
        hook.remove()
    assert shapes == [(1, 5), (2, 5)]
    assert torch.equal(found[1], found[2]) and torch.equal(found[3], recorded.logits)


def test_a_finished_sweep_frees_its_activations_without_the_garbage_collector(tiny):
    stream, (_, prompts) = ResidualStream(tiny), two_prompts(tiny)

    def sweep():
        recorded = RecordedPass(stream, prompts[0], metric=lambda logits: logits[0])
        run_edits(recorded, many_edits(stream, prompts[0]), RecordedPass(stream, prompts[1], [*COMPONENTS, "heads"]))
        return weakref.ref(recorded.activations["residual"][0])

    gc.disable()
    try:
        kept = [sweep() for _ in range(3)]
        assert [each() is None for each in kept[:-1]] == [True, True]
    finally:
        gc.enable()
