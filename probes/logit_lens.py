"""At which layer does the right answer emerge, with and without the caption?"""

import torch

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    right = torch.tensor([item.correct_index for item in items])

    curves = [tracer.lens(items, tracer.residuals(items, condition)).softmax(-1) for condition in ("v", "vt")]
    for layer in range(tracer.depth):
        v, vt = (curve[range(len(items)), layer, right].mean() for curve in curves)
        print(f"layer {layer:2}: the right option has probability {v:.2f} under v and {vt:.2f} under vt")


if __name__ == "__main__":
    run_script(main)
