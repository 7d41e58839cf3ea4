"""At which layer does the right answer emerge, with and without the caption?"""

import torch

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Print the right option's mean probability under the logit lens, at each layer.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    options = range(max(len(item.options) for item in items))
    right = torch.tensor([[at < len(item.options) and item.is_right(at) for at in options] for item in items])

    curves = [tracer.lens(items, tracer.residuals(items, condition)).softmax(-1) for condition in ("v", "vt")]
    for layer in range(tracer.depth):
        v, vt = ((curve[:, layer] * right).sum(1).mean() for curve in curves)
        print(f"layer {layer:2}: the right option has probability {v:.2f} under v and {vt:.2f} under vt")


if __name__ == "__main__":
    run_script(main)
