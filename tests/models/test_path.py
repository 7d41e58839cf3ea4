"""The cached, batched, prefix-sharing path against a plain transformers forward."""

import copy
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText
from transformers.video_utils import VideoMetadata

import mogr
from mogr.evaluation.scoring import queries_for
from mogr.models.batching import collate, shared_rows, single_rows
from mogr.models.conditions import CONDITIONS
from mogr.models.fast_path import EmbeddingEncoder
from mogr.models.fsdp import ShardedBackbone
from mogr.models.general_path import PixelEncoder, VisionOutputEncoder
from mogr.models.generation import generate
from mogr.models.image_settings import fitted
from mogr.models.prompt import Prompt
from tests.architectures import FAMILIES
from tests.plain import TOLERANCE, gap, logits, mixed_items, picture, plain_inputs, plain_logits, question

SHARING = [name for name in FAMILIES if not name.startswith(("gemma", "qwen3.5"))]


def stock(backbone):
    return AutoModelForImageTextToText.from_pretrained(backbone.name, dtype=torch.float32), backbone.template.processor


def test_logits_equal_a_plain_forward_in_any_order(backbone):
    require_plain_logits(backbone)


def test_published_configs_and_processors_give_a_plain_forwards_logits(published):
    require_plain_logits(published)


def require_plain_logits(backbone):
    items = {item.uid: item for item in mixed_items()}
    model, processor = stock(backbone)
    predictions = mogr.score(backbone, list(items.values()), list(CONDITIONS))
    assert len(predictions) == 16
    for row in predictions:
        assert gap(row.logits, plain_logits(model, processor, row, items[row.uid].image)) < TOLERANCE
    from_cache = mogr.score(backbone, list(items.values())[::-1], list(CONDITIONS)[::-1])[::-1]
    assert gap(logits(from_cache), logits(predictions)) < TOLERANCE


def test_the_tolerance_catches_a_swapped_image_and_shifted_positions(backbone):
    right, swapped = mogr.score(backbone, [question(), question("other", image=picture(60, 60, seed=9))], ["vt"])
    assert gap(right.logits, swapped.logits) > 100 * TOLERANCE

    (prompt,) = backbone.prompts([(question(), "vt")])
    (batch,) = backbone.batches([prompt])
    after_image = torch.arange(len(prompt)) > prompt.is_media.nonzero().max()
    batch.inputs["position_ids"] = batch.inputs.get("position_ids", torch.arange(len(prompt))[None]) + after_image
    assert gap(right.logits, backbone.letter_logits(backbone.forward(batch), 3)[0]) > 10 * TOLERANCE


def test_each_family_takes_the_fastest_path_that_is_exact(family, backbone):
    assert type(backbone.encoder) is (VisionOutputEncoder if "gemma" in family else EmbeddingEncoder)
    assert backbone.encoder.can_batch
    assert getattr(backbone.encoder, "can_share", False) == (family in SHARING)


def test_deepstack_features_matter(open_shrunk):
    backbone = open_shrunk("qwen3-vl-4b")
    (batch,) = backbone.batches(backbone.prompts([(question(), "vt")]))
    whole = backbone.forward(batch)
    del batch.inputs["deepstack_visual_embeds"]
    assert gap(backbone.forward(batch), whole) > 1000 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "encoder"),
    [
        ("mllama", PixelEncoder),
        ("molmo2", VisionOutputEncoder),
        ("llama4", EmbeddingEncoder),
        ("granite", EmbeddingEncoder),
    ],
)
def test_a_family_without_a_preset_gives_its_own_logits(open_shrunk, name, encoder):
    assert type(open_shrunk(name).encoder) is encoder
    require_plain_logits(open_shrunk(name))


@pytest.mark.parametrize("name", [*FAMILIES, "mllama", "molmo2", "llama4"])
def test_generation_in_a_batch_equals_transformers_one_by_one(open_shrunk, name):
    backbone, items = open_shrunk(name), mixed_items()
    model, processor = stock(backbone)
    prompts = backbone.prompts([(item, "vt") for item in items], open_request="Explain.")
    ends = backbone.template.end_tokens(model.generation_config)
    for item, prompt, reply in zip(items, prompts, generate(backbone, prompts, 6), strict=True):
        inputs = plain_inputs(processor, prompt.text, images=[[item.image.load()]])
        tokens = model.generate(**inputs, max_new_tokens=6, do_sample=False, eos_token_id=ends)[0, len(prompt) :]
        assert reply.text == processor.tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("name", ["smolvlm-256m", "gemma-3-4b"])
def test_a_sharded_backbone_announces_every_pass_that_generation_makes(open_shrunk, monkeypatch, name):
    backbone, events = copy.copy(open_shrunk(name)), []
    prompts = backbone.prompts([(question(), "vt")], open_request="Explain.")
    backbone.__class__ = ShardedBackbone
    monkeypatch.setattr("mogr.models.fsdp.process_group", lambda: SimpleNamespace(gather=events.append))
    with backbone.decoder.register_forward_hook(lambda *_: events.append("pass")):
        generate(backbone, prompts, 3)
        backbone.last_states(prompts)
    assert events == [True, "pass"] * 4


def test_a_very_wide_image_is_padded_to_the_ratio_that_qwen_takes(open_shrunk, shared):
    items = mogr.load_items(data=shared / "cases/media/very-wide/questions.jsonl")
    for name in ("published/qwen2.5-vl-3b", "published/qwen3-vl-4b"):
        assert len(mogr.score(open_shrunk(name), items, ["v"])) == 2


@pytest.mark.parametrize("size", [(2048, 9), (1, 700)])
def test_padding_keeps_every_pixel_of_a_strip(open_shrunk, size):
    backbone, strip = open_shrunk("qwen2.5-vl-3b"), picture(*size)
    wider = np.array(fitted(strip.load(), backbone.template.processor))
    assert max(wider.shape[:2]) == max(size) and max(size) / min(wider.shape[:2]) <= 200
    assert np.array_equal(wider[(wider != 255).any(-1)], np.array(strip.load()).reshape(-1, 3))
    assert mogr.score(backbone, [question(image=strip)], ["v"])


def test_real_weights_equal_a_plain_forward(smolvlm):
    items = {item.uid: item for item in mixed_items()[1:3]}
    model, processor = stock(smolvlm)
    for row in mogr.score(smolvlm, list(items.values()), list(CONDITIONS)):
        assert gap(row.logits, plain_logits(model, processor, row, items[row.uid].image)) < 5e-4  # Logits are near 20.
        assert row.letter_mass > 0.5


@pytest.mark.parametrize("name", SHARING)
def test_shared_rows_equal_single_rows(open_shrunk, name):
    """Forces sharing, which a model this narrow would seldom find worth it."""
    backbone = open_shrunk(name)
    items = [item.rotated(steps) for item in mixed_items()[:3] for steps in (0, 1, 1)]
    prompts = backbone.prompts(queries_for(items, ["v", "t", "vt"] if backbone.context_length < 8192 else ["vt", "t"]))
    rows = shared_rows(prompts, width=10**6, max_tokens=512)
    assert sum(row.length for row in rows) < 0.6 * sum(map(len, prompts))
    expected = torch.cat([backbone.last_states([prompt]) for prompt in prompts])
    for start in range(0, len(rows), 2):
        batch = collate(rows[start : start + 2], backbone.model.get_input_embeddings())
        assert gap(backbone.forward(batch), expected[batch.indices]) < 2 * TOLERANCE


@pytest.mark.parametrize("seed", range(10))
def test_any_tree_of_prompts_gives_each_its_own_state(tiny, seed):
    rng = random.Random(seed)
    spellings = [torch.tensor(rng.choices([5, 6], k=rng.randint(1, 6))) for _ in range(20)]
    prompts = [Prompt("", ids, torch.zeros_like(ids, dtype=torch.bool), ()) for ids in spellings]
    embed = tiny.model.get_input_embeddings()
    batch = collate(shared_rows(prompts, width=10**6, max_tokens=rng.randint(4, 40)), embed)
    assert sorted(batch.indices) == list(range(20))
    assert gap(tiny.forward(batch), tiny.forward(collate(single_rows(prompts), embed))[batch.indices]) < TOLERANCE


def test_generation_leaves_no_stale_positions(open_shrunk):
    backbone = open_shrunk("qwen2.5-vl-3b")
    before = mogr.score(backbone, mixed_items(), ["t", "v"])
    inputs = plain_inputs(backbone.template.processor, before[1].prompt, images=[picture(200, 120).load()])
    backbone.model.generate(**inputs, max_new_tokens=2)
    assert backbone.model.model.rope_deltas is not None
    assert mogr.score(backbone, mixed_items(), ["t"]) == mogr.score(
        mogr.load_backbone(model=backbone.name, answer_prefix=""), mixed_items(), ["t"]
    )
    assert mogr.score(backbone, mixed_items(), ["t", "v"]) == before


@pytest.mark.parametrize("size", [(1, 1), (27, 300), (31, 639)])
def test_tiny_images_are_scored(published, size):
    (row,) = mogr.score(published, [question(image=picture(*size))], ["v"])
    assert len(set(row.logits)) == 3


@pytest.mark.parametrize(
    "name",
    [
        *("smolvlm2-256m", "qwen2.5-vl-3b", "qwen3-vl-4b", "qwen3.5-0.8b", "gemma-3-4b", "gemma-4-e2b"),
        *("llava-onevision-7b", "internvl3-8b", "llava-1.5-7b"),
    ],
)
def test_video_logits_equal_a_plain_forward(shrunk, shared, name):
    real = name.startswith("smol")
    model = name if real else shrunk(f"published/{name}")
    backbone = mogr.load_backbone(model=model, answer_prefix="", frames=2 if real else 4)
    video = mogr.Video(str(shared / "data/clips/bottle-detection.mp4"), start=2, end=18)
    frames = video.load(backbone.template.frames)
    if name in ("llava-1.5-7b", "gemma-3-4b"):
        pixels = {"images": [frames.pictures]}
    else:
        fps = 1000 if name.startswith(("qwen3", "gemma")) else 30  # These write each frame's time into the prompt.
        indices = [round(time * fps) for time in frames.times]
        clock = VideoMetadata(total_num_frames=16 * fps, fps=fps, duration=16, frames_indices=indices)
        pixels = {"videos": [np.array(frames.pictures)], "video_metadata": [clock], "do_sample_frames": False}
    model, processor = stock(backbone)
    rows = mogr.score(backbone, [question(image=None, video=video)], ["vt"] if real else ["v", "vt"])
    for row in rows:
        assert gap(row.logits, plain_logits(model, processor, row, **pixels)) < (5e-4 if real else TOLERANCE)
    if not real:
        (other,) = mogr.score(backbone, [question(image=None, video=replace(video, start=20, end=36))], ["v"])
        assert gap(other.logits, rows[0].logits) > 10 * TOLERANCE


def test_bfloat16_logits_are_read_in_float32(backbone):
    half = mogr.load_backbone(model=backbone.name, answer_prefix="", dtype="bfloat16")
    rounded = logits(mogr.score(half, mixed_items()[:2]))
    assert not torch.equal(rounded, rounded.bfloat16().float())
    assert 0 < gap(rounded, logits(mogr.score(backbone, mixed_items()[:2]))) < 0.2


def test_letter_mass_is_the_softmax_over_the_vocabulary(tiny):
    (row,) = mogr.score(tiny, [question()], ["t"])
    everything = tiny.model(**plain_inputs(tiny.template.processor, row.prompt)).logits[0, -1].softmax(-1)
    assert row.letter_mass == pytest.approx(float(everything[row.token_ids].sum()), rel=1e-4)


def test_running_out_of_memory_lowers_the_batch(tiny, monkeypatch):
    expected, forward, room = mogr.score(tiny, mixed_items()), tiny.forward, [1]

    def short_of_memory(batch):
        if len(batch.indices) > room[0]:
            raise torch.OutOfMemoryError
        return forward(batch)

    monkeypatch.setattr(tiny, "batch_tokens", 1024)
    monkeypatch.setattr(tiny, "forward", short_of_memory)
    assert gap(logits(mogr.score(tiny, mixed_items(), ["t"])), logits(expected[1::3])) < 1e-5
    assert tiny.batch_tokens < 1024
    room[0] = 0
    with pytest.raises(mogr.MogrError, match="too little memory"):
        mogr.score(tiny, mixed_items())


def test_a_very_long_prompt_has_a_row_to_itself_and_no_square_mask(tiny):
    spellings = [torch.tensor([5] * 16_000 + [last]) for last in (6, 7)]
    prompts = [Prompt("", ids, torch.zeros_like(ids, dtype=torch.bool), ()) for ids in spellings]
    (batch,) = tiny.batches(prompts, max_tokens=40_000)
    assert batch.rows == [0, 1] and batch.inputs["attention_mask"] is None
