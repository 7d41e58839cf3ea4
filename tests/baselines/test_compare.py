from dataclasses import replace

import pytest
import torch

import mogr
from mogr.baselines import methods as baselines
from mogr.baselines.comparison import BaselineComparison
from mogr.baselines.methods import ChainOfThought, ContrastiveDecoding, Instruction, Method, Patch, contrasted
from mogr.baselines.report import latex_table
from mogr.data.native import write_items
from mogr.data.splits import question_keys
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation.scoring import predict
from mogr.models.conditions import unseen
from mogr.models.generation import Continuation, generate
from mogr.runs.journal import NO_JOURNAL
from mogr.stats import Rate
from mogr.vector.config import ChoiceSettings
from tests.no_work import forbid_work_after_loading
from tests.plain import mixed_items, picture, plain_inputs, question


@pytest.fixture(scope="module")
def items(tiny):
    """The right answers are the tiny model's own, so some items are distracted and some robust."""
    drafts = [
        question(
            str(n),
            image=picture(20, 20, n // 2),
            question=f"Which, {n}?",
            options=tuple("abcdefghijklmnopqrstuvwxyz"),
            caption=f"{n * 7919} ! " * (30 if n % 2 else 1),
            label="text" if n % 5 == 4 else "vision",
            split="train" if n < 30 else "val" if n < 36 else "test",
        )
        for n in range(44)
    ]
    answers = predict(tiny, [(item, "v" if item.label == "vision" else "t") for item in drafts])
    return [replace(item, correct_index=row.predicted) for item, row in zip(drafts, answers, strict=True)]


def test_generation_equals_transformers_from_pixels(backbone):
    items = mixed_items()[1:]
    prompts = backbone.prompts([(item, "vt") for item in items], open_request="Think.")
    processor = backbone.template.processor
    for item, prompt, written in zip(items, prompts, generate(backbone, prompts, 4), strict=True):
        inputs = plain_inputs(processor, prompt.text, images=[[item.image.load()]])
        tokens = backbone.model.generate(**inputs, max_new_tokens=4, do_sample=False, repetition_penalty=1.0)
        assert written.text == processor.tokenizer.decode(tokens[0, len(prompt) :], skip_special_tokens=True)


def test_generation_stops_each_row_at_its_own_end(tiny, monkeypatch):
    prompts = tiny.prompts([(item, "vt") for item in mixed_items()], open_request="Think.")
    first = tiny.head(tiny.last_states(prompts)).argmax(-1).tolist()
    monkeypatch.setattr(tiny.model.generation_config, "eos_token_id", [first[0]])
    ended = [written == Continuation("", cut_off=False) for written in generate(tiny, prompts, 2)]
    assert ended == [token == first[0] for token in first]


def test_contrast_acts_only_where_the_model_is_unsure():
    seen, without = torch.tensor([1.0, 0.8]), torch.tensor([2.0, 0.0])  # The top probability is 0.55.
    assert contrasted(seen, without, 0.5, 0.6).tolist() == pytest.approx([0.5, 1.2])
    assert contrasted(seen, without, 0.5, 0.5) is seen
    assert contrasted(100 * seen, without, 1, 1).tolist() == [198, 160]


def test_each_baseline_equals_its_plain_form(tiny, items):
    items = items[:8]
    queries, tracer = [(item, "vt") for item in items], mogr.Tracer(tiny)
    v, t, vt = (torch.tensor([row.logits for row in mogr.score(tiny, items, [name])]) for name in ("v", "t", "vt"))
    without_image = torch.tensor([row.logits for row in mogr.score(tiny, list(map(unseen, items)), ["t"])])

    def picks(method, setting, asked=queries):
        return [pick for (pick,) in method.answer(asked, [setting])]

    always = {"mu": 2, "alpha": 1}
    assert picks(ContrastiveDecoding(tiny), always) == (3 * vt - 2 * t).argmax(-1).tolist()
    assert (
        picks(ContrastiveDecoding(tiny), always, [(item, "v") for item in items])
        == (3 * v - 2 * without_image).argmax(-1).tolist()
    )
    warned = mogr.score(tiny, [replace(item, hint=baselines.INSTRUCTION) for item in items], ["vt"])
    assert picks(Instruction(tiny), {}) == [row.predicted for row in warned]

    last, alone, both = {"layer": tracer.depth - 1}, v.argmax(-1).tolist(), vt.argmax(-1).tolist()
    assert picks(Patch(tiny, tracer, []), last) == alone != both
    expected = [a if item.label == "vision" else b for item, a, b in zip(items, alone, both, strict=True)]
    assert picks(Patch(tiny, tracer, [], oracle=True), last) == expected

    class Shut:
        def predict(self, residuals):
            return residuals[:, 0] > torch.inf

    assert picks(Patch(tiny, tracer, [], {last["layer"]: Shut()}), last) == both


def test_an_unclear_chain_of_thought_is_asked_once_more_and_never_guessed(tiny, monkeypatch):
    first = [Continuation("It may be", True), Continuation("A cat? No.\nAnswer: B", False), Continuation("Hmm.", False)]
    turns, asked = iter([first, [Continuation("A", False), Continuation("I cannot tell.", False)]]), []
    monkeypatch.setattr(baselines, "generate", lambda _, prompts, __: asked.append(prompts) or next(turns))
    assert ChainOfThought(tiny, 8).answer([(question(), "vt")] * 3, [{}]) == [[0], [1], [None]]
    assert ["It may be" in asked[1][0].text, "Hmm." in asked[1][1].text] == [True, True]


def test_a_reply_that_picks_nothing_is_not_right_and_has_the_readable_only_rate_beside_it(tiny):
    items = [question(str(number), options=("x", "y", "x"), correct_index=0) for number in range(50)]

    class Sure(Method):
        def answer(self, queries, settings):
            return [[2] for _ in queries]  # The answer's identical copy.

    class GivesUp(Method):
        def answer(self, queries, settings):
            return [[None if condition == "vt" and int(item.uid) >= 5 else 0] for item, condition in queries]

    comparison = BaselineComparison(Sure(tiny), [], items, [], ChoiceSettings(), None, NO_JOURNAL)
    methods = {
        "base": comparison.evaluate("base", comparison.base),
        "thought": comparison.evaluate("thought", GivesUp(tiny)),
    }
    whole, readable = methods["thought"], methods["thought"].readable_only
    assert whole.unreadable == 45 and methods["base"].readable_only is None
    assert whole.paired.v_distraction.tuned == whole.own.v_distraction == Rate.from_counts(45, 50)
    assert readable.paired.v_distraction.tuned == readable.own.v_distraction == Rate.from_counts(0, 5)
    assert "thought & 90.0" in latex_table(methods) and "thought, readable only & 0.0" in latex_table(methods)


def test_compare(shell, written, tiny, items, tmp_path, monkeypatch):
    stored = random_adapter(tiny)
    replace(stored, metadata=stored.metadata | {"questions": question_keys(items[-1:])}).write(tmp_path / "adapter")
    data = write_items(items, tmp_path / "data", copy_media=True)
    rows = [replace(item, image=picture(20, 20, 100 + int(item.uid))) for item in items[:4]]
    benchmark = write_items([*rows, items[5], items[6]], tmp_path / "a_b%", copy_media=True).parent
    flags = ["--data", data, "--adapter", tmp_path / "adapter", "--capability", benchmark, "--reply-tokens", 1]
    status, printed = shell("compare", *flags, "--w", 0.5)
    methods = written("results.json")["methods"]
    assert status == 0 and len(methods) == 9 and "1 test items are left out" in printed
    assert "Images: image splitting off" in printed and "% Images: image splitting off" in written("table.tex")
    vector = methods["vector"]["paired"]["v_distraction"]
    assert (
        f"wrong on {vector['base']['count']} of" in printed and f"That becomes {vector['tuned']['count']} (" in printed
    )
    assert "a_b%: 2 rows are left out" in printed

    def assert_scored_at(name, w):
        adapter = mogr.Adapter.load(tiny, stored)
        with adapter.at(w):
            expected = [row.predicted for row in mogr.score(tiny, items[36:-1], ["vt"])]
        adapter.remove()
        rows = [row for row in written("predictions.jsonl") if (row["method"], row["condition"]) == (name, "vt")]
        assert [row["predicted"] for row in rows] == expected
        return expected

    assert_scored_at("base", 0)
    at_half = assert_scored_at("vector", 0.5)
    assert methods["vector"]["setting"] == {"w": 0.5}
    assert methods["knockout"]["setting"].keys() == {"target", "first layer", "last layer"}
    assert "The knockout hides the caption from text items too" in printed and "Transfer checks, paired" in printed
    assert methods["patch-oracle"]["own"]["t_distraction"] == methods["base"]["own"]["t_distraction"]
    assert methods["chain-of-thought"]["unreadable"] > 0 == methods["base"]["unreadable"]
    assert r"on a\_b\%" in written("table.tex") and written("table.tex").count(r"\\") == 12

    with monkeypatch.context() as patch:
        forbid_work_after_loading(patch)
        assert shell("compare", *flags, "--w", 0.5)[0] == 0 and written("results.json")["methods"] == methods

    # Another strength on the same folder is scored anew, and a sweep takes only one that it tried and found harmless.
    flags += ["--baselines", "none"]
    assert shell("compare", *flags, "--w", 20)[0] == 0 and assert_scored_at("vector", 20) != at_half
    for grid, w in ((20, 0), ("1e-6,20", 1e-6)):
        status, printed = shell("compare", *flags, "--w-grid", grid, "--min-flips", 1000)
        assert status == 0 and written("results.json")["methods"]["vector"]["setting"] == {"w": w}
        assert "w = 20 costs" in printed
        assert_scored_at("vector", w)


def test_compare_says_when_the_captions_are_mogrs_own(shell, written):
    status, printed = shell("compare", "--data", "drawn", "--limit", 12, "--baselines", "none")
    assert status == 0 and "not comparable with the 3–14%" in printed
    assert r"not comparable with the 3--14\%" in written("table.tex")
