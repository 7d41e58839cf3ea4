"""How much of the options' attention goes to the caption?"""

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 50, answer_prefix: str | None = None) -> None:
    """Print the share of the options' attention that the caption gets, at each layer.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(model=model, answer_prefix=answer_prefix)
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]

    shares = sum(
        tracer.attention(item, span="options")[..., tracer.prompt(item).span_indices["caption"]].sum(-1).mean(-1)
        for item in items
    ) / len(items)
    for layer, by_head in zip(tracer.attention_layers, shares, strict=True):
        print(f"layer {layer:2}: {by_head.mean():.1%} on average, and {by_head.max():.1%} in head {by_head.argmax()}")


if __name__ == "__main__":
    run_script(main)
