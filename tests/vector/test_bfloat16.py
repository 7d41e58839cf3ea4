"""bfloat16 is the default on CUDA. These run it on the CPU."""

import torch

import mogr
from mogr.vector.config import TrainingSettings
from mogr.vector.training import train
from tests.plain import gap, mixed_items


def test_training_and_tracing_stay_near_float32(open_shrunk):
    full, items = open_shrunk("qwen2.5-vl-3b"), mixed_items()[:2]
    half = mogr.load_backbone(model=full.name, answer_prefix="", dtype="bfloat16", device="cpu")
    vectors, patches = [], []
    for backbone in (full, half):
        weights = train(backbone, items, TrainingSettings(rank=2, epochs=1, dropout=0)).weights
        vectors.append(torch.cat([weight.flatten() for name, weight in weights.items() if "lora_B" in name]))
        tracer = mogr.Tracer(backbone)
        patches.append(tracer.patch(items, "vt", tracer.residuals(items, "v"))[..., :2])
    assert vectors[1].dtype == torch.float32 and torch.cosine_similarity(*vectors, dim=0) > 0.9
    assert 0 < gap(*patches) < 0.1


def test_the_commands_on_residuals(tiny_model, tmp_path):
    loaded = {"model": tiny_model, "answer_prefix": "", "dtype": "bfloat16", "limit": 12}
    rows = mogr.sae_collect(**loaded, layers=[1], out=tmp_path / "rows").out
    saes = mogr.sae_train(activations=rows, steps=2, out=tmp_path / "saes").out
    assert mogr.intervene(**loaded, sae=saes, out=tmp_path / "grid").grid
    assert mogr.trace(**loaded, out=tmp_path / "trace").analysis
