"""Starts a command on several devices with Lightning, or joins the processes that torchrun or srun started."""

import atexit
import functools
import importlib
import io
import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from mogr.errors import MogrError
from mogr.models.devices import best_device_type
from mogr.models.in_memory import InMemoryModel
from mogr.paths import atomic_write
from mogr.progress import console
from mogr.runs.config import DeviceSettings
from mogr.runs.processes import ProcessGroup, in_process_group, process_group

MESSAGE_TIMEOUT = timedelta(days=1)
"""On resuming, one process may have hours of work left and another none."""
GRACE_SECONDS = 5
BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl"}
"""Given plain "nccl", Lightning closes the group at exit even after a failure, and that would wait for ever."""
RESULT, FAILURE = "result", "failure"

Given = TypeVar("Given", bound=DeviceSettings)
Result = TypeVar("Result")


def on_devices(command: Callable[[Given], Result]) -> Callable[[Given], Result]:
    """Make a command run in one process for each device, as its settings or torchrun or srun ask.

    Args:
        command: A function of a settings object. Each process imports it from its module, by its name.
    """

    @functools.wraps(command)
    def run(settings: Given) -> Result:
        if process_group().count > 1:
            return command(settings)
        job = _launched_job() if settings.devices != 1 else None
        if (job or (settings.devices or 1) > 1) and isinstance(getattr(settings, "model", None), InMemoryModel):
            raise MogrError("several processes cannot share a loaded model: give its saved folder, or set devices=1")
        if job:
            with _as_one_of_group(_join(_accelerator(settings), settings.devices, *job), settings):
                return command(settings)
        if (settings.devices or 1) > 1:
            return _spawn(command, settings)
        if getattr(settings, "fsdp", False):
            raise MogrError("--fsdp splits the model over several devices: give their number with --devices")
        return command(settings)

    return run


def _launched_job() -> tuple[str, int, int] | None:
    """The launcher, its processes and its nodes. A SLURM allocation counts only inside an srun of several tasks."""
    given = os.environ
    if "TORCHELASTIC_RUN_ID" in given:
        job = "torchrun", int(given["WORLD_SIZE"]), int(given["GROUP_WORLD_SIZE"])
    elif "SLURM_STEP_NUM_TASKS" in given and "SLURM_PTY_PORT" not in given:
        job = "srun", int(given["SLURM_STEP_NUM_TASKS"]), int(given["SLURM_NNODES"])
    else:
        return None
    return job if job[1] > 1 else None


@functools.cache
def _join(accelerator: str, devices: int | None, launcher: str, processes: int, nodes: int) -> ProcessGroup:
    from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    if (devices or processes // nodes) * nodes != processes:
        raise MogrError(
            f"{launcher} started {processes} processes on {nodes} nodes: "
            "each node needs the same number, and --devices, if given, must be that number"
        )
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(processes // nodes))  # Lightning needs it, and srun -n omits it.
    environment = TorchElasticEnvironment() if launcher == "torchrun" else SLURMEnvironment(auto_requeue=False)
    fabric = _fabric(accelerator, processes // nodes, nodes, environment, "popen")
    fabric.launch()
    return _process_group_of(fabric)


def _spawn(command: Callable[[Given], Result], settings: Given) -> Result:
    from lightning.fabric.plugins.environments import LightningEnvironment

    if hasattr(sys, "ps1"):
        raise MogrError("a notebook cannot start several processes: run this from a script or the shell")
    try:
        pickle.dumps(settings)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise MogrError(f"the data cannot be sent to other processes ({error}): save it with mogr.convert") from None
    fabric = _fabric(_accelerator(settings), settings.devices or 1, 1, LightningEnvironment(), "spawn")
    with tempfile.TemporaryDirectory() as scratch, _cleaning_up():
        # The outcome comes back in a private file, since Lightning's own pipe blocks on a large one.
        result, failure = Path(scratch, RESULT), Path(scratch, FAILURE)
        logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # It logs each process that it stops.
        try:
            fabric.launch(functools.partial(_work, command.__module__, command.__name__, settings, Path(scratch)))
        except (ProcessExitedException, ProcessRaisedException) as error:
            if failure.exists():
                raise pickle.loads(failure.read_bytes()) from None
            if isinstance(error, ProcessExitedException):
                raise MogrError(f"{error}, perhaps for lack of memory: the same command resumes the run") from None
            raise
        return pickle.loads(result.read_bytes())


def _work(module: str, name: str, settings: DeviceSettings, scratch: Path, fabric: Any) -> None:
    try:
        with _as_one_of_group(_process_group_of(fabric), settings):
            result = getattr(importlib.import_module(module), name)(**vars(settings))
    except (MogrError, OSError, KeyboardInterrupt) as error:
        with atomic_write(scratch / FAILURE) as path:
            path.write_bytes(pickle.dumps(error))
        os._exit(1)  # At once, so that Lightning stops the others.
    if fabric.is_global_zero:
        (scratch / RESULT).write_bytes(pickle.dumps(result))


def _accelerator(settings: DeviceSettings) -> str:
    device = getattr(settings, "device", None)
    if getattr(settings, "endpoint", None):
        raise MogrError("an endpoint's model runs on its server, so use one process, and raise --concurrency")
    if device not in (None, "cpu", "cuda"):
        raise MogrError("several processes need --device cpu or cuda: choose among GPUs with CUDA_VISIBLE_DEVICES")
    return device or ("cuda" if best_device_type() == "cuda" else "cpu")


def _fabric(accelerator: str, devices: int, nodes: int, environment: Any, start_method: Any) -> Any:
    from lightning import Fabric
    from lightning.fabric.strategies import DDPStrategy

    if accelerator == "cuda" and devices > (found := torch.cuda.device_count()):
        raise MogrError(f"each of {devices} processes needs a GPU and must see them all, and this node shows {found}")
    strategy = DDPStrategy(
        cluster_environment=environment, start_method=start_method, process_group_backend=BACKENDS[accelerator]
    )
    return Fabric(accelerator=accelerator, devices=devices, num_nodes=nodes, strategy=strategy)


def _process_group_of(fabric: Any) -> ProcessGroup:
    atexit.register(_close_process_groups)
    messages = torch.distributed.new_group(backend="gloo", timeout=MESSAGE_TIMEOUT)
    return ProcessGroup(fabric.global_rank, fabric.world_size, fabric, messages)


def _close_process_groups() -> None:
    """A group that is left open can abort the process as it exits, after a finished run."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _as_one_of_group(group: ProcessGroup, settings: DeviceSettings) -> Iterator[None]:
    """Only rank 0 prints."""
    was_quiet, console.quiet = console.quiet, console.quiet or not group.is_global_zero
    try:
        with in_process_group(replace(group, shard_weights=getattr(settings, "fsdp", False))):
            with nullcontext() if group.is_global_zero else redirect_stdout(io.StringIO()):
                yield
            group.wait()  # No process returns before rank 0 has written the run.
    except BaseException:
        # Closing NCCL waits for the others, who are waiting for this process. The launcher ends them once it exits.
        atexit.unregister(_close_process_groups)
        raise
    finally:
        console.quiet = was_quiet


@contextmanager
def _cleaning_up() -> Iterator[None]:
    """Lightning leaves its port in the environment, and its processes running if only this one is interrupted."""
    children, port = set(multiprocessing.active_children()), os.environ.get("MASTER_PORT")
    try:
        yield
    finally:
        for child in set(multiprocessing.active_children()) - children:
            child.join(GRACE_SECONDS)
            child.kill()
        if port is None:
            os.environ.pop("MASTER_PORT", None)
