"""Which span reads the caption? Three windows of layers cost a tenth as much as the sliding one of `mogr flow`."""

import mogr
from mogr.cli import run_script
from mogr.tracing.activations import are_right
from mogr.tracing.sweeps import follows


def main(
    model: str = "smolvlm-256m",
    data: str = "drawn",
    limit: int = 1000,
    template: str = "default",
    dtype: str | None = None,
    answer_prefix: str | None = None,
) -> None:
    """Print how many distracted items come right when a span cannot attend to the caption in a third of the layers.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        template: The layout of the prompt.
        dtype: The model's dtype, if it is not the device's usual one.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(model=model, template=template, dtype=dtype, answer_prefix=answer_prefix)
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]
    solved = [item for item, row in zip(items, mogr.score(tracer.backbone, items, ["v"]), strict=True) if row.correct]
    vt = mogr.score(tracer.backbone, solved, ["vt"])
    distracted = [item for item, row in zip(solved, vt, strict=True) if not row.correct]

    window = -(-tracer.depth // 3)
    starts, spans = range(0, tracer.depth, window), tracer.prompt(items[0]).spans
    recovered = {}
    for target in ("image", "question", "options", "request", "last"):
        if target in spans and follows(tuple(range(*spans[target])), tuple(range(*spans["caption"]))):
            logits = tracer.knockout(distracted, "caption", target, window, layers=starts)
            recovered[target] = [int(are_right(distracted, each).sum()) for each in logits.unbind(1)]
    print(f"Of {len(solved)} solved items, {len(distracted)} are distracted. This many of them recover:")
    for at, first in enumerate(starts):
        counts = ", ".join(f"{target} {found[at]}" for target, found in recovered.items())
        print(f"layer {first} to {min(first + window, tracer.depth) - 1}: {counts}")


if __name__ == "__main__":
    run_script(main)
