"""Which words do an image's tokens stand for, layer by layer?"""

import mogr
from mogr.cli import run_script


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 8, answer_prefix: str | None = None) -> None:
    """Print the tokens that the logit lens reads most often from the first question's image, at each layer.

    Args:
        model: A preset, a hub id or a folder.
        data: The questions. Those without a caption are given an irrelevant one.
        limit: The most questions to load.
        answer_prefix: The text that the model's reply starts with before the letter, if it is not the usual one.
    """
    tracer = mogr.Tracer(model=model, answer_prefix=answer_prefix)
    items = [item for item in mogr.add_captions(mogr.load_items(data=data, limit=limit)) if item.label == "vision"]

    residuals = tracer.token_residuals(items[0], "v", span="image")
    for layer in range(tracer.depth):
        ids, counts = tracer.vocabulary_lens(residuals[:, layer]).argmax(-1).unique(return_counts=True)
        words = [tracer.backbone.template.tokenizer.decode(each) for each in ids[counts.argsort(descending=True)[:8]]]
        print(f"layer {layer:2}: {words}")


if __name__ == "__main__":
    run_script(main)
