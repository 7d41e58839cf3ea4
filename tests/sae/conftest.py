import pytest
import torch
from sae_lens import TopKSAE, TopKSAEConfig

from mogr.sae.shards import Activations, shard_path, write_shard


@pytest.fixture
def sae():
    """Untied, with nonzero biases. The encoder's is so low that the ReLU silences some of the top k."""
    torch.manual_seed(0)
    made = TopKSAE(TopKSAEConfig(d_in=12, d_sae=96, k=5))
    for weights in made.parameters():
        weights.data.normal_()
    made.b_enc.data -= 7
    return made


@pytest.fixture
def store(tmp_path):
    """Writes rows as layer 3 of a collection."""

    def write(rows, groups=None, shards=3):
        folder, groups = tmp_path / "activations", torch.arange(len(rows)) if groups is None else groups
        for number, (part, own) in enumerate(zip(rows.chunk(shards), groups.chunk(shards), strict=True)):
            write_shard(shard_path(folder, number), {3: part}, own)
        Activations(folder, [3], rows.shape[1], [len(part) for part in rows.chunk(shards)], {}).write()
        return Activations.read(folder)

    return write
