"""In which layers do the options' tokens read the caption?"""

import mogr
from mogr.cli import run_script
from mogr.tracing.activations import are_right


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Print how many distracted items come right when the options cannot attend to the caption, window by window.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(model=model, answer_prefix=answer_prefix)
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    v, vt = (mogr.score(tracer.backbone, items, [condition]) for condition in ("v", "vt"))
    distracted = [item for item, alone, both in zip(items, v, vt, strict=True) if alone.correct and not both.correct]

    logits = tracer.knockout(distracted, "caption", "options")
    for layer in range(tracer.depth):
        count = are_right(distracted, logits[:, layer]).sum()
        print(f"layer {layer:2} onward: {count:.0f} of {len(distracted)} distracted items recover")


if __name__ == "__main__":
    run_script(main)
