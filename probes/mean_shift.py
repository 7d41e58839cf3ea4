"""Is distraction one direction? Take the caption's mean effect, learned on half of the items, out of the rest."""

import torch

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    right = torch.tensor([item.correct_index for item in items])

    layer, half = tracer.depth * 3 // 4, len(items) // 2
    shift = (tracer.residuals(items[:half], "vt", [layer]) - tracer.residuals(items[:half], "v", [layer])).mean((0, 1))
    for strength in (0.0, 1.0):
        logits = tracer.edit(items[half:], "vt", layer, lambda residual, by=strength * shift: residual - by)
        print(f"layer {layer}, strength {strength}: accuracy {(logits.argmax(-1) == right[half:]).float().mean():.1%}")


if __name__ == "__main__":
    run_script(main)
