"""Two epochs of the paper's recipe, beside a plain peft loop over the same steps."""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model

from benchmarks.plain import Plain, best_batch_size, cold, parts, photos, warm_backbone
from benchmarks.timing import Timing, timed
from mogr.data.drawn.pool import draw_text_items
from mogr.vector.recipes import Example, plan_steps
from mogr.vector.settings import TrainingSettings
from mogr.vector.training import train

VISION_ITEMS, TEXT_ITEMS = 17, 7


def run(shared: Path) -> list[Timing]:
    backbone, settings = warm_backbone(), TrainingSettings(recipe="paper")
    items = photos(shared, VISION_ITEMS)
    items += draw_text_items(items, TEXT_ITEMS)
    steps, plain = plan_steps(items, settings), Plain(backbone)
    targets = r".*text_model.*\.[qkvo]_proj"
    config = LoraConfig(
        r=settings.rank, lora_alpha=settings.alpha, lora_dropout=settings.dropout, target_modules=targets
    )
    plain.model = get_peft_model(plain.model, config).train()
    weights = [weight for weight in plain.model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate)

    def loss(examples: Sequence[Example]) -> torch.Tensor:
        tuned = plain.last_logits([example.query for example in examples]).log_softmax(-1)
        letters = plain.template.letter_ids(4)
        total = -sum(
            e.answer_weight * row[letters[e.query[0].correct_index]] for e, row in zip(examples, tuned, strict=True)
        )
        if anchored := [at for at, example in enumerate(examples) if example.anchor]:
            with torch.no_grad(), plain.model.disable_adapter():
                base = plain.last_logits([examples[at].query for at in anchored]).log_softmax(-1)
            total = total + settings.kl_weight * (base.exp() * (base - tuned[anchored])).sum()
        return torch.as_tensor(total)

    def plain_train(steps: Sequence[Sequence[Example]], batch_size: int) -> None:
        for step in steps:
            optimizer.zero_grad()
            for examples in parts(step, batch_size):
                (loss(examples) / len(step)).backward()
            torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm)
            optimizer.step()

    plain_train([steps[0][:1]], 1)
    size = best_batch_size(lambda size: plain_train(steps[:1], size))
    peer_seconds, _ = timed(lambda: plain_train(steps, size))
    own, _ = cold(backbone, lambda: train(backbone, items, settings))
    return [Timing(f"two epochs of {len(items)} items; empty cache", own, f"peft, batch {size}", peer_seconds, 2)]
