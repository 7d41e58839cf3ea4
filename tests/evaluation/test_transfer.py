from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import mogr
from mogr.data.captions import ASSERTIONS, MENTIONS
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation.distraction import Answers
from mogr.evaluation.scoring import predict
from mogr.evaluation.transfer import checks
from mogr.evaluation.transfer.answers import option_scores
from mogr.evaluation.transfer.checks import TransferChecks, check_transfer
from mogr.evaluation.transfer.config import TransferSettings
from mogr.evaluation.transfer.descriptions import Describer, divergences
from mogr.evaluation.transfer.guard import Guard
from mogr.evaluation.transfer.held_out import POSITIONS, SELECTION, TEST
from mogr.evaluation.transfer.questions import candidates, helpful_trials, with_mentions, yes_no_trials
from mogr.evaluation.transfer.report import transfer_notes, transfer_sections, transfer_warning
from mogr.models.conditions import view
from mogr.models.layouts import DEFAULT_LAYOUT, LAYOUTS
from mogr.runs.journal import Journal
from tests.plain import gap, logits, mixed_items, picture, plain_inputs, question

ITEMS = [question(str(n), image=picture(20, 20, n // 2), correct_index=n % 3, caption=None) for n in range(24)]


def test_the_two_sets_share_no_layout_or_sentence_with_each_other_or_with_mogrs_own():
    sources = [layout.source for layout in (*SELECTION.layouts, *TEST.layouts)]
    assert len(set(sources) - {layout.source for layout in LAYOUTS.values()}) == len(sources)
    assert not set(SELECTION.sentences) & set(TEST.sentences)
    own = {text.format("{option}") for text in (*MENTIONS, *ASSERTIONS)}
    assert not own & {*SELECTION.sentences, *TEST.sentences}


@pytest.mark.parametrize("prompts", [SELECTION, TEST])
def test_the_positions_differ_only_in_where_the_caption_stands(prompts):
    item = question(caption="CAPTION", hint="HINT")
    assert len({view(item, "v", layout).text for layout in prompts.positions.values()}) == 1
    for place, position in enumerate(POSITIONS):
        text = view(item, "vt", prompts.positions[position]).text
        assert sorted(["CAPTION", "<image>", "eel"], key=text.index).index("CAPTION") == place and "HINT" in text


def test_items_are_taken_from_as_many_images_as_possible_whatever_their_order():
    unusable = [question("text", label="text"), question("same", options=("Dog", "dog"))]
    chosen = candidates([*ITEMS, *unusable])
    assert len(chosen) == 24 and len({item.image for item in chosen[:12]}) == 12
    assert chosen == candidates(ITEMS[::-1]) != ITEMS


def test_yes_no_questions_are_balanced_also_when_the_data_has_its_own():
    own = [question(f"own{n}", options=("no", "Yes."), correct_index=int(n > 0)) for n in range(4)]
    trials = yes_no_trials(with_mentions([*ITEMS[:3], *own], TEST), TEST)
    answers = {answer: [trial.alone.item.answer for trial in found] for answer, found in trials.items()}
    assert answers == {"yes": ["Yes"] * 4, "no": ["No"] * 4}


def test_questions_share_an_unreadable_picture_only_if_they_have_as_many_images():
    two = question("two", image=None, images=[picture(9, 9, 1), picture(9, 9, 2)])
    shown = [trial.captioned.item for trial in helpful_trials([*ITEMS[:19], two, *ITEMS[20:]], TEST, DEFAULT_LAYOUT)]
    assert len({item.media for item in shown}) == 3 and len(shown[19].images) == 2
    assert not {item.media for item in shown} & {item.media for item in ITEMS}


class Scripted:
    """An adapter on a model that sees perfectly and follows every caption. `tuned` says what it gets right above 0."""

    def __init__(self, monkeypatch, tuned):
        self.backbone = SimpleNamespace(device=torch.device("cpu"), layout=DEFAULT_LAYOUT)
        self.w, self.asked = 0, []

        def base(item, condition, layout):
            return (condition == "vt") == (item.label == "text")

        def pick(_, queries, task, journal):
            self.asked += [(self.w, *query) for query in queries]
            is_right = tuned if self.w else base
            return [query.item.correct_index - (not is_right(*query)) for query in queries]

        monkeypatch.setattr(checks, "pick_options", pick)
        monkeypatch.setattr(Describer, "drift", lambda *_: None)
        monkeypatch.setattr(Describer, "examples", lambda *_: [])

    @contextmanager
    def at(self, w):
        self.w = w
        yield


def counts(paired):
    return paired.base.count, paired.tuned.count, paired.base.total


def test_the_table_shows_a_vector_that_only_ignores_what_stands_before_the_image(monkeypatch):
    def tuned(item, condition, layout):
        text = view(item, condition, layout).text
        heeded = condition == "vt" and text.index(item.caption) > text.index("<image>")
        return heeded == (item.label == "text")

    adapter = Scripted(monkeypatch, tuned)
    found = check_transfer(adapter, 1, ITEMS, TransferSettings())
    assert [counts(found.layouts[position]) for position in POSITIONS] == [(20, 0, 20), (20, 20, 20), (20, 20, 20)]
    assert counts(found.words) == counts(found.helpful.with_caption) == (20, 0, 20)
    assert found.helpful.gain_kept.value == 0 and counts(found.share_of_yes) == (20, 20, 40)
    assert transfer_warning(found).endswith("lowers the right answers with a helpful caption from 20 to 0 of 20.")
    assert len(set(adapter.asked)) == len(adapter.asked)


def test_the_table_shows_a_vector_that_always_says_yes(monkeypatch):
    adapter = Scripted(monkeypatch, lambda item, *_: item.answer != "No")
    found = check_transfer(adapter, 1, ITEMS, TransferSettings(check_items=6))
    assert counts(found.share_of_yes) == (6, 12, 12) and found.helpful.gain_kept.value == 1
    assert {answer: counts(paired) for answer, paired in found.yes_no.items()} == {"yes": (6, 0, 6), "no": (6, 6, 6)}


def test_the_guard_sees_none_of_the_tests_prompts_and_stops_at_the_first_harm(monkeypatch):
    adapter = Scripted(monkeypatch, lambda item, *_: item.label == "vision")
    guard = Guard(adapter, ITEMS, 12)
    assert (guard.distraction(0).count, guard.distraction(1).count) == (12, 0)
    assert guard.objection(1) == "lowers the right answers with a helpful caption from 12 to 0 of 12"
    assert {layout for w, *_, layout in adapter.asked if w} == {*SELECTION.positions.values(), DEFAULT_LAYOUT}
    assert not {layout for *_, layout in adapter.asked} & set(TEST.layouts)
    assert Guard(Scripted(monkeypatch, lambda *_: True), ITEMS, 12).objection(1) is None


def test_checks_that_cannot_be_run_say_why(monkeypatch):
    adapter = Scripted(monkeypatch, lambda *_: True)
    assert check_transfer(adapter, 1, ITEMS, TransferSettings(check_items=0)) is None
    empty = check_transfer(adapter, 1, [question(label="text")], TransferSettings())
    assert transfer_sections(empty) == [] and "could not be run" in transfer_notes(empty)[0]
    negated = check_transfer(adapter, 1, [question(question="Which is not there?")], TransferSettings())
    assert "only with all its options, which applies to 1 item." in transfer_notes(negated)[1]
    assert not any("yes" in row[0] for row in transfer_sections(negated)[0].rows)


@contextmanager
def adapter_in(backbone):
    adapter = mogr.Adapter.load(backbone, random_adapter(backbone))
    try:
        yield adapter
    finally:
        adapter.remove()


def test_the_checks_equal_one_question_at_a_time_and_resume(tiny, tmp_path, monkeypatch):
    known = mogr.score(tiny, ITEMS[:4], ["v"])
    items = [replace(item, correct_index=row.predicted) for item, row in zip(ITEMS, known, strict=False)]
    items[0] = replace(items[0], correct_index=(items[0].correct_index + 1) % 3)
    base = Answers(mogr.score(tiny, items, ["v"]))
    with adapter_in(tiny) as adapter:
        together = TransferChecks(adapter, items, TEST, 9)
        assert {item.uid for item in together.items} == {"1", "2", "3"}
        assert together.items == TransferChecks(adapter, items, TEST, 9, base=base).items
        trials = [*together.positions[POSITIONS[2]], *together.words, *together.yes_no["no"]]
        queries = [query for trial in trials for query in trial]
        with adapter.at(20):
            expected = [predict(tiny, [query[:2]], layout=query.layout)[0] for query in queries]
            assert gap(torch.cat(option_scores(tiny, queries)), logits(expected)) < 1e-3
        assert together.right(20, queries) == [row.correct for row in expected] != together.right(0, queries)

        found = check_transfer(adapter, 20, items, TransferSettings(), Journal(tmp_path))
        assert found.drift.kl.value > 0 and any(each.base != each.tuned for each in found.examples)
        monkeypatch.setattr(tiny, "batches", lambda *_, **__: pytest.fail("finished work was done again"))
        assert check_transfer(adapter, 20, items, TransferSettings(), Journal(tmp_path)) == found


@torch.no_grad()
def test_the_drift_equals_the_kl_from_transformers_own_forward(backbone):
    items, replies = mixed_items()[:3], ["A cat.", "A cat sits on a mat, at night.", "Squares"]
    asked = backbone.prompts([(item, "v") for item in items], layouts=[TEST.words] * 3)
    prompts, expected = backbone.continued(asked, replies), []
    with adapter_in(backbone) as adapter:
        for item, prompt in zip(items, prompts, strict=True):
            inputs, sides = plain_inputs(backbone.template.processor, prompt.text, images=[[item.image.load()]]), []
            for w in (0, 3):
                with adapter.at(w):
                    sides.append(backbone.model(**inputs).logits[0, -prompt.reply_length - 1 : -1].log_softmax(-1))
            expected.append(float((sides[0].exp() * (sides[0] - sides[1])).sum(-1).mean()))
        assert min(expected) > 1e-5 and divergences(adapter, 3, prompts) == pytest.approx(expected, rel=0.02)
