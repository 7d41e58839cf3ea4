"""From which layer on does the image-only residual bring a distracted answer back?"""

import torch

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    right = torch.tensor([item.correct_index for item in items])

    alone = tracer.residuals(items, "v")
    v, vt = (tracer.lens(items, last).argmax(-1) for last in (alone[:, -1], tracer.residuals(items, "vt", [-1])[:, 0]))
    distracted = (v == right) & (vt != right)
    recovered = (tracer.patch(items, "vt", alone).argmax(-1) == right[:, None])[distracted].sum(0)
    for layer, count in enumerate(recovered):
        print(f"layer {layer:2}: {count} of {distracted.sum()} distracted items recover")


if __name__ == "__main__":
    run_script(main)
