"""Which heads carry the caption, and does ablating them undo the distraction on other images?"""

import mogr
from mogr.cli import run_script
from mogr.tracing.activations import are_right


def main(model: str = "smolvlm-256m", data: str = "drawn", limit: int = 200, answer_prefix: str | None = None) -> None:
    """Rank the heads on half of the distracted items, and print what ablating the top ones does to the others.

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
    ranking_images = set(list(dict.fromkeys(item.media for item in distracted))[::2])
    ranking = [item for item in distracted if item.media in ranking_images]
    held_out = [item for item in distracted if item.media not in ranking_images]

    attribution = tracer.head_attribution(ranking).sum(0)
    heads = [(layer, head) for layer in tracer.attention_layers for head in range(attribution.shape[1])]
    top = sorted(heads, key=lambda head: -attribution[head])[:8]
    for rank, (layer, head) in enumerate(top, 1):
        count = are_right(held_out, tracer.ablate_heads(held_out, top[:rank])).sum()
        print(f"layer {layer:2} head {head:2}: with those above, {count:.0f} of {len(held_out)} held-out items recover")


if __name__ == "__main__":
    run_script(main)
