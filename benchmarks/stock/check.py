"""`python -m benchmarks.stock.check EXPORT...` sets vectors beside their base model, on the items that it solves."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import torch
from scipy.stats import binomtest

from benchmarks.stock.model import StockModel
from benchmarks.stock.questions import Pair, Questions, Turn

Answers = list[tuple[bool, bool]]
"""For each pair, whether the answer is right without and with the added text or photo."""


class Check:
    def __init__(self, questions: Questions, pairs: list[Pair], model: StockModel) -> None:
        self.model, self.pairs, self.spellings = model, [], []
        self.places: dict[Turn, int] = {}
        self.prompts = []
        for pair in pairs:
            # An answer is read from its first token, in lower case or capitalised.
            forms = [(each, each.capitalize()) for each in pair.answers]
            tokens = [[model.tokenizer.encode(f" {form}")[0] for form in own] for own in forms]
            if any(len(set(column)) < len(tokens) for column in zip(*tokens, strict=True)):
                continue
            self.pairs.append(pair)
            self.spellings.append(tokens)
            for turn in (pair.alone, pair.together):
                if turn not in self.places:
                    self.places[turn] = len(self.prompts)
                    self.prompts.append((model.tokens(turn, " Answer:" if "A" in pair.answers else ""), turn.picture))
        self.captions = []
        for row in questions.photos:
            if row["image"] in model.pictures:
                turn = Turn("", row["image"], questions.wording.describe)
                for caption in (row["caption"], *row["other_captions"]):
                    ids = model.tokens(turn, f" {caption.strip()}")
                    self.captions.append((ids, turn.picture, len(ids) - len(model.tokens(turn, ""))))

    def answers(self) -> Answers:
        states, weight = self.model.states(self.prompts)[:, 0].cpu(), self.model.model.lm_head.weight.cpu()
        found = []
        for pair, tokens in zip(self.pairs, self.spellings, strict=True):
            logits = weight[torch.tensor(tokens)] @ states[[self.places[pair.alone], self.places[pair.together]]].T
            found.append(tuple((logits.logsumexp(1).argmax(0) == pair.right).tolist()))
        return found

    def caption_loss(self) -> float:
        """Nats a token on people's captions of the photos."""
        lengths = [length for *_, length in self.captions]
        states = self.model.states([(ids[:-1], picture) for ids, picture, _ in self.captions], max(lengths))
        rows = torch.cat([own[-length:] for own, length in zip(states, lengths, strict=True)])
        tokens = torch.tensor([token for ids, _, length in self.captions for token in ids[-length:]])
        return float(torch.nn.functional.cross_entropy(self.model.model.lm_head(rows), tokens.to(rows.device)))


def counts(pairs: list[Pair], base: Answers, tuned: Answers) -> dict[str, dict[str, float]]:
    """For each check, the flips on the base model's solved pairs, and the accuracy on its distinct plain prompts."""
    groups = defaultdict(list)
    for pair, before, after in zip(pairs, base, tuned, strict=True):
        groups[pair.check].append((pair, before, after))
    table = {}
    for check, rows in groups.items():
        solved = [(before[1], after[1]) for _, before, after in rows if before[0]]
        plain = list({pair.name: (before[0], after[0]) for pair, before, after in rows}.values())
        lost, gained = plain.count((True, False)), plain.count((False, True))
        table[check] = {
            "pairs": len(rows),
            "solved": len(solved),
            "base_flips": sum(not before for before, _ in solved),
            "tuned_flips": sum(not after for _, after in solved),
            "base_right_together": sum(before[1] for _, before, _ in rows),
            "tuned_right_together": sum(after[1] for *_, after in rows),
            "questions": len(plain),
            "base_right_alone": sum(before for before, _ in plain),
            "tuned_right_alone": sum(after for _, after in plain),
            "accuracy_p_value": binomtest(lost, lost + gained).pvalue if lost + gained else 1.0,
        }
    return table


def show(name: str, result: dict) -> None:
    print(f"\n{name}: loss on people's captions {result['base_caption_loss']:.3f} -> {result['caption_loss']:.3f}")
    for check, row in result["checks"].items():
        effect = "flips {base_flips} -> {tuned_flips} of {solved}"
        if check == "helpful caption":
            effect = "right {solved} without it, and {base_right_together} -> {tuned_right_together} of {pairs} with it"
        alone = "right alone {base_right_alone} -> {tuned_right_alone} of {questions} (p = {accuracy_p_value:.2g})"
        print(f"  {check}: {effect.format(**row)}; {alone.format(**row)}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapters", nargs="+", help="folders that train-vector exported")
    parser.add_argument("--part", choices=["design", "report"], default="report")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--splitting", action="store_true", help="split images, as SmolVLM ships")
    parser.add_argument("--only", default="", help="run only the checks whose names begin with this")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, help="a JSON file for the counts")
    arguments = parser.parse_args()

    torch.set_float32_matmul_precision("high")
    questions = Questions(arguments.data, arguments.part)
    pairs = [pair for pair in questions.pairs() if pair.check.startswith(arguments.only)]
    pictures = {pair.together.picture: questions.pictures[pair.together.picture] for pair in pairs}
    model = StockModel(arguments.model, pictures, arguments.splitting)
    model.require_own_forward(pairs[0].together)
    check = Check(questions, pairs, model)
    base, base_loss, results = check.answers(), check.caption_loss(), {}
    for folder in arguments.adapters:
        with model.adapter(folder):
            tuned, loss = check.answers(), check.caption_loss()
        results[folder] = {"checks": counts(check.pairs, base, tuned), "base_caption_loss": base_loss}
        results[folder]["caption_loss"] = loss
        show(folder, results[folder])
        if arguments.out:
            arguments.out.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
