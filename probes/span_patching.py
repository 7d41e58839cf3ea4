"""At which layers does the caption's effect lie in the options' tokens, and at which in the last token?"""

import mogr
from mogr.cli import run_script
from mogr.tracing.activations import are_right


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Print how many distracted items come right when a span's residuals are those under a neutral caption.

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

    patched = [tracer.patch_span(distracted, span) for span in ("options", "last")]
    for layer in range(tracer.depth):
        options, last = (are_right(distracted, logits[:, layer]).sum() for logits in patched)
        print(f"layer {layer:2}: of {len(distracted)}, {options:.0f} recover at the options and {last:.0f} at the last")


if __name__ == "__main__":
    run_script(main)
