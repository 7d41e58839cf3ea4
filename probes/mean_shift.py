"""Is distraction one direction? Take the caption's mean effect, learned on half of the items, out of the rest."""

import mogr
from mogr.cli import run_script
from mogr.tracing.activations import are_right


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Print the accuracy under `vt`, without and with the caption's mean effect subtracted.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]

    layer, half = tracer.depth * 3 // 4, len(items) // 2
    shift = (tracer.residuals(items[:half], "vt", [layer]) - tracer.residuals(items[:half], "v", [layer])).mean((0, 1))
    for strength in (0.0, 1.0):
        logits = tracer.edit(items[half:], "vt", layer, lambda residual, by=strength * shift: residual - by)
        print(f"layer {layer}, strength {strength}: accuracy {are_right(items[half:], logits).mean():.1%}")


if __name__ == "__main__":
    run_script(main)
