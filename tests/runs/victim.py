"""Runs a command in a process that meets a fault at a chosen moment of its work."""

import io
import itertools
import json
import os
import re
import resource
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch
from matplotlib.figure import Figure
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import PreTrainedModel

import mogr
from mogr.cli import main

for name in mogr.__all__:
    getattr(mogr, name)


def run(arguments, folder, fault=None, moment=0, max_file_bytes=resource.RLIM_INFINITY, cache=None):
    """The moments are: a model's pass, an optimiser's step, and a written file about to get its name."""
    os.environ["MOGR_CACHE"] = str(cache or folder / "cache")
    torch.set_num_threads(1)
    events, moments, printed, rename = [], itertools.count(1), io.StringIO(), Path.replace

    def record():
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        (folder / "events").write_text(" ".join(events))
        (folder / "printed").write_text(printed.getvalue())

    def meet(event):
        events.append(event)
        if next(moments) == moment:  # Threads write replies too.
            record()
            signal.raise_signal(fault)

    Path.replace = lambda *paths: meet("file") or rename(*paths)
    Figure.savefig = lambda *_, **__: None  # Slow, and other tests draw.
    register_optimizer_step_post_hook(lambda *_: meet("step"))
    torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: meet("pass") if isinstance(module, PreTrainedModel) else None
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, resource.RLIM_INFINITY))
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            status = main([*arguments, "--out", str(folder / "out")])
    finally:
        record()
    sys.exit(status)


def content(path):
    """A result without its timings, and without its count of the requests that this attempt sent."""
    if path.suffix == ".safetensors":
        return {name: tensor.tolist() for name, tensor in load_file(path).items()}
    text = re.sub(r"\d+ requests .* stored replies", "", path.read_text())
    lines = [text] if path.suffix == ".json" else text.splitlines()
    return [json.loads(line, object_hook=lambda row: row | {"seconds": None}) for line in lines]
