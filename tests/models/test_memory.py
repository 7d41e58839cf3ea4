import pytest
import torch

from mogr import MogrError
from mogr.models.memory import in_batches


def summing(room):
    def work(batch):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return sum(batch)

    return work


def test_batches_shrink_until_they_fit_and_cover_everything_once():
    assert list(in_batches(summing(3), range(7), 8)) == [([0, 1, 2], 3), ([3, 4, 5], 12), ([6], 6)]


def test_one_input_that_does_not_fit_is_an_error():
    with pytest.raises(MogrError, match="single input"):
        list(in_batches(summing(0), range(7), 8))
