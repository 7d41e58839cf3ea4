"""From which layer on does the image-only residual bring a distracted answer back?"""

import mogr
from mogr.cli import run_script
from mogr.evaluation.distraction import is_distracted
from mogr.tracing.activations import are_right


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Print how many distracted items the patch puts right at each layer.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(mogr.load_backbone(model=model, answer_prefix=answer_prefix))
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]

    alone = tracer.residuals(items, "v")
    v, vt = (tracer.lens(items, last).argmax(-1) for last in (alone[:, -1], tracer.residuals(items, "vt", [-1])[:, 0]))
    distracted = list(map(is_distracted, items, v.tolist(), vt.tolist()))
    recovered = are_right(items, tracer.patch(items, "vt", alone))[distracted].sum(0)
    for layer, count in enumerate(recovered):
        print(f"layer {layer:2}: {count} of {sum(distracted)} distracted items recover")


if __name__ == "__main__":
    run_script(main)
