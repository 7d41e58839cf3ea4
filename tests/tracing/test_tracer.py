from dataclasses import replace

import nnsight
import pytest
import torch
from transformers import AutoModelForImageTextToText

import mogr
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation.scoring import predict
from mogr.models.residuals import ResidualStream, read_residuals
from mogr.tracing import tracer as tracer_module
from mogr.tracing import traces
from mogr.tracing.activations import cache_activations
from mogr.tracing.patching import CachedPrefixPatcher
from tests.plain import gap, logits, mixed_items, plain_inputs, question

TOLERANCE = 1e-5


def finite(tensor):
    return tensor[tensor.isfinite()]


@torch.no_grad()
def plain_sweep(model, backbone, item):
    """From pixels, with one whole forward for each layer."""
    alone, both = (
        plain_inputs(backbone.template.processor, prompt.text, images=[[item.image.load()]])
        for prompt in backbone.prompts([(item, "v"), (item, "vt")])
    )
    decoder = model.model.language_model if hasattr(model.model, "language_model") else model.model.text_model
    blocks, source_activations, patched = decoder.layers, [], []
    with model.trace(**alone, logits_to_keep=1):
        for block in blocks:
            source_activations.append(block.output[0, -1])
    for block, source in zip(blocks, source_activations, strict=True):
        with model.trace(**both, logits_to_keep=1):
            block.output[0, -1] = source
            patched.append(model.output.logits[0, -1, backbone.template.letter_ids(len(item.options))])
    return torch.stack(source_activations), torch.stack(patched)


def test_the_lens_and_the_sweep_equal_plain_nnsight(backbone, monkeypatch):
    monkeypatch.setattr(backbone, "batch_tokens", 10_000)
    tracer, items = mogr.Tracer(backbone), mixed_items()[:3]
    assert any(len(set(batch.last[1].tolist())) > 1 for batch in tracer.batches(items, "vt"))  # Unequal lengths.
    source_activations = tracer.residuals(items, "v")
    lens, patched = tracer.lens(items, source_activations), tracer.patch(items, "vt", source_activations)
    assert gap(finite(lens[:, -1]), logits(mogr.score(backbone, items, ["v"]))) < TOLERANCE
    assert (
        gap(finite(patched[:, -1]), finite(lens[:, -1])) < TOLERANCE
    )  # The last layer's patch copies the source's answer.

    stock = AutoModelForImageTextToText.from_pretrained(backbone.name, dtype=torch.float32)
    wrapped, norm = nnsight.NNsight(stock), stock.get_decoder().norm
    epsilon = stock.config.text_config.rms_norm_eps
    for item, fast_lens, fast_patch in zip(items, lens, patched, strict=True):
        residuals, expected = plain_sweep(wrapped, backbone, item)
        assert gap(finite(fast_patch), expected.flatten()) < TOLERANCE
        middle, letters = residuals[1], backbone.template.letter_ids(len(item.options))
        scale = norm.weight + (stock.config.model_type in ("gemma3", "qwen3_5"))
        by_hand = stock.lm_head.weight[letters] @ (scale * middle / (middle.square().mean() + epsilon).sqrt())
        if cap := getattr(stock.config.text_config, "final_logit_softcapping", None):
            by_hand = cap * (by_hand / cap).tanh()
        assert gap(finite(fast_lens[1]), by_hand.detach()) < TOLERANCE


def test_patching_an_item_with_itself_changes_nothing_unless_its_position_is_wrong(backbone):
    stream, prompts = ResidualStream(backbone), backbone.prompts([(item, "vt") for item in mixed_items()[:2]])
    batch = next(backbone.batches(prompts, max_tokens=10_000, share=False))
    patcher = CachedPrefixPatcher(stream, batch)
    expected = backbone.letter_logits(backbone.forward(batch), 3)[:, None]
    for _ in range(2):  # A run leaves the cache as it was.
        assert gap(patcher.run(range(stream.depth), patcher.residuals, 3), expected) < TOLERANCE
    if patcher.cache is None:  # Whole passes have no position of their own to get wrong.
        return
    batch.inputs["position_ids"] = batch.inputs.get("position_ids", torch.arange(len(prompts[1]))[None]) + 1
    assert gap(patcher.run([0], patcher.residuals[:, :1], 3), expected) > 10 * TOLERANCE


def test_edits_equal_a_users_own_trace_with_an_adapter(tiny, monkeypatch):
    monkeypatch.setattr(tracer_module, "MAX_EDITS_PER_PASS", 2)
    items, shifts = mixed_items(), torch.randn(4, tiny.width)
    adapter = mogr.Adapter.load(tiny, random_adapter(tiny, std=0.2))
    tracer = mogr.Tracer(tiny)
    with adapter.at(0.5):
        edited = tracer.edit(items, "vt", 1, lambda residual, shift: residual.mul_(2) + shift, shifts)
        unchanged = tracer.patch(items, "vt", tracer.residuals(items, "vt"))
        scored, expected = logits(mogr.score(tiny, items, ["vt"])), torch.empty(4, 5)
        for batch in tracer.batches(items, "vt"):
            with tracer.model.trace(**batch.inputs):
                output = tracer.model.layers[1].output
                output[batch.last] = 2 * output[batch.last] + shifts[batch.indices]
                expected[batch.indices] = tiny.letter_logits(tracer.model.output.last_hidden_state[batch.last], 5)
    adapter.remove()
    assert edited.isfinite().sum(-1).tolist() == [3, 2, 5, 3]
    assert gap(finite(edited), expected[edited.isfinite()]) < TOLERANCE
    assert max(gap(finite(unchanged[:, layer]), scored) for layer in range(3)) < TOLERANCE


def test_blocks_that_return_tuples_are_read_whole(tiny, monkeypatch):
    prompts, last = tiny.prompts([(item, "t") for item in mixed_items()[:2]]), tiny.decoder.layers[-1]
    expected, stream, forward = read_residuals(tiny, prompts, [-1]), ResidualStream(tiny), type(last).forward
    monkeypatch.setattr(last.__dict__["__nnsight__"], "body", lambda *a, **k: (forward(*a, **k),))
    assert gap(torch.stack(stream.read_prompts(prompts, [2])), torch.stack(expected)) == 0


def test_reading_stops_at_the_deepest_layer_and_can_take_all_positions(tiny):
    prompts = tiny.prompts([(item, "vt") for item in mixed_items()])
    with tiny.decoder.layers[2].register_forward_pre_hook(lambda *_: pytest.fail("ran on")):
        last, everything = (read_residuals(tiny, prompts, [1, 0], all_positions) for all_positions in (False, True))
    assert [len(rows) for rows in everything] == [len(prompt) for prompt in prompts]
    assert gap(torch.stack([rows[-1] for rows in everything]), torch.stack(last)) < TOLERANCE


def test_the_cache_is_not_copied_for_each_edit(tiny):
    prompts = tiny.prompts([(question(caption="word " * 3000), "vt")])
    patcher, seen = CachedPrefixPatcher(ResidualStream(tiny), next(tiny.batches(prompts, share=False))), []
    with tiny.decoder.norm.register_forward_pre_hook(lambda *_: seen.append(patcher.cache.layers[0].keys.shape)):
        patcher.run([0, 1, 2] * 24, patcher.residuals.repeat(1, 24, 1), 3)
    assert [(shape[0], shape[2]) for shape in seen] == [(1, len(prompts[0]) + 72)]


def test_a_layer_out_of_range_is_refused(tiny):
    with pytest.raises(mogr.MogrError, match="has layers 0 to 2"):
        mogr.Tracer(tiny).residuals([question()], "v", [3])


def test_a_trace_lowers_the_batch_when_memory_runs_out(tiny, monkeypatch):
    items = [item.rotated(steps) for item in mixed_items() for steps in range(len(item.options))]
    items = [
        replace(item, correct_index=row.predicted)
        for item, row in zip(items, predict(tiny, [(item, item.label[0]) for item in items]), strict=True)
    ]
    expected = traces.trace_items(ResidualStream(tiny), items)

    def short_of_memory(stream, batch):
        if len(batch.indices) > 1:
            raise torch.OutOfMemoryError
        return CachedPrefixPatcher(stream, batch)

    monkeypatch.setattr(tiny, "batch_tokens", 1024)
    monkeypatch.setattr(traces, "CachedPrefixPatcher", short_of_memory)
    found = traces.trace_items(ResidualStream(tiny), items)
    assert len(found) == len(items) and tiny.batch_tokens < 1024
    assert max(gap(one.patch, other.patch) for one, other in zip(found, expected, strict=True)) < 1e-4


def test_a_copy_of_the_answer_is_right_in_a_trace(tiny):
    items = [question(str(index), options=("cat", "cat", "cat"), correct_index=index) for index in range(3)]
    found = traces.trace_items(ResidualStream(tiny), items)
    assert [(trace.distracted, sorted(trace.right)) for trace in found] == [(False, [0, 1, 2])] * 3
    assert cache_activations(mogr.Tracer(tiny), items, [0]).robust.all()
