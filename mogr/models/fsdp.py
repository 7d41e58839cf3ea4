"""A decoder whose frozen layers are split over the devices, for a model that does not fit on one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.runs.processes import process_group


class ShardedBackbone(Backbone):
    """A backbone whose decoder layers are split over the processes.

    Every pass needs every process's part of the weights, so a process without work makes idle passes.
    """

    def shard(self, device: torch.device) -> None:
        """Move the model from the CPU to `device`, a layer at a time. An adapter added later is whole on each."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard, share_comm_ctx

        _ = self.fingerprint  # While the weights are whole.
        mesh = init_device_mesh(device.type, (process_group().count,))
        with _without_retry():
            layers = [fully_shard(layer, mesh=mesh, reshard_after_forward=True) for layer in self.decoder.layers]
            self.model.to(device)
        share_comm_ctx(layers)  # With a stream each, every layer would keep a buffer of its whole size.

    def forward(self, batch: Batch) -> Tensor:
        """Tell the other processes that a pass is coming, and run it."""
        with self.announcing_passes():
            return super().forward(batch)

    @contextmanager
    def announcing_passes(self) -> Iterator[None]:
        """Within the block, tell the other processes before each pass through the decoder."""

        def announce(*_: object) -> None:
            process_group().gather(True)

        with self.decoder.register_forward_pre_hook(announce), _without_retry():
            yield

    @contextmanager
    def lockstep(self) -> Iterator[None]:
        """After the block, make idle passes until every process has finished its own."""
        with _without_retry():
            yield
        one_token = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        while any(process_group().gather(False)):
            with torch.set_grad_enabled(self.decoder.training):
                states = self.decoder(input_ids=one_token, use_cache=False).last_hidden_state
            if states.requires_grad:
                states.backward(torch.zeros_like(states))


@contextmanager
def _without_retry() -> Iterator[None]:
    """The other processes are in the middle of the same pass, so this one cannot start it again."""
    try:
        yield
    except torch.OutOfMemoryError:
        advice = "raise --devices, lower --batch-tokens or, in training, add --gradient-checkpointing"
        raise MogrError(f"a device ran out of memory: {advice}") from None
