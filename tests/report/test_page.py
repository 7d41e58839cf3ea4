import io
from dataclasses import replace

import PIL.Image
import pytest

from mogr.pools.placebos import placebo_pools
from mogr.pools.report import pool_sections, sheet_gallery
from mogr.report.glossary import TERMS, terms_in
from mogr.report.page import Card, Figure, Gallery, Report, Table, evenly_spaced
from mogr.report.plots import rate_bars, rate_rows
from mogr.stats import Rate
from tests.plain import picture, question

RATE, NOTHING = Rate.from_counts(1, 4), Rate.from_counts(0, 0)


def test_a_figure_saves_as_vector_files_that_do_not_vary(opened):
    first, second = (rate_bars("At a glance", {"accuracy": {"": {"v": RATE, "vt": RATE}}}, "") for _ in range(2))
    page = opened(Report("", [first]))
    pdf = page.files["at-a-glance.pdf"]
    assert first == second and {"accuracy", "25"} <= set(page.plot_text)
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf


def test_a_measure_of_nothing_gets_no_panel(opened):
    labels = opened(Report("", [rate_rows("Rows", {"some": {"a": RATE}, "none": {"a": NOTHING}}, "")])).plot_text
    assert "some (%)" in labels and "none (%)" not in labels
    assert not opened(Report("", [rate_rows("Rows", {"none": {"a": NOTHING}}, "")])).files


def test_a_wide_table_stacks_its_intervals_and_loses_nothing(opened):
    narrow, wide = (Table("Rates", ["", "n", *"a" * count], [["x", 12, *[RATE] * count]]) for count in (1, 6))
    assert narrow.kinds() == ["words", "number", "interval"] and wide.wide() and not narrow.wide()
    assert opened(Report("", [wide])).text.count(str(RATE)) == 6


def test_a_narrow_terminal_folds_a_cell_and_does_not_cut_it(capsys):
    Report("", [Table("Long", ["name"], [["x" * 500]])]).print()
    assert capsys.readouterr().out.count("x") == 500


def test_the_audit_sheet_shows_a_picture_at_full_size(opened):
    item = question(image=picture(1000, 600))
    page = opened(Report("", [sheet_gallery({"item-1": item}), *pool_sections([item])]))
    assert [PIL.Image.open(io.BytesIO(each)).width for each in page.pictures] == [1000, 320]
    assert "item-1: answerable from the image only?" in page.text


def test_a_card_shows_each_image_under_its_number(opened):
    few, many = (question(image=None, images=[picture(20 + n, 20, n) for n in range(count)]) for count in (3, 11))
    page = opened(Report("", [Gallery("Items", [Card(few, {})])]))
    assert [PIL.Image.open(io.BytesIO(each)).width for each in page.pictures] == [20, 21, 22]
    assert "image 3" in page.text and "more" not in page.text.rpartition("Items")[2]
    small, large = (opened(Report("", [Gallery("Items", [Card(many, {})], large=large)])) for large in (False, True))
    assert (len(small.pictures), len(large.pictures)) == (9, 11) and "and 2 more" in small.text


def test_an_item_shares_a_card_with_its_placebos():
    items = [question(str(n), image=picture(9, 9, n), caption=f"A cat and {n} dogs.") for n in range(2)]
    pools = placebo_pools(items, 0)
    rows = [replace(item, uid=f"{item.uid}/{kind}") for kind, own in pools.items() for item in own]
    first, _ = pool_sections(rows)[-1].cards
    assert first.item.caption == items[0].caption
    assert all(first.details[kind] == pools[kind][0].caption for kind in ("mismatched", "scrambled", "neutral"))


def test_the_examples_show_the_adversarial_captions():
    items = [question("a"), question("b", adv_caption="An eel.", extra={"adv_option": "eel"})]
    (card,) = pool_sections(items)[-1].cards
    assert card.details["adversarial, for C"] == "An eel."


def test_examples_reach_the_end_of_a_pool():
    assert evenly_spaced(range(47), 24)[-1] == 45 and evenly_spaced([], 24) == []


def test_the_page_and_the_terminal_open_with_the_finding(opened, capsys):
    report = Report(
        "Title", [Table("Rates", ["n"], [[1]])], ["A note."], {"Model": "m"}, "<b>It</b> read /srv/a/b.csv."
    )
    body = opened(report).text.rpartition("Title")[2]
    assert body.strip().startswith("<b>It</b> read b.csv.")
    report.print()
    assert capsys.readouterr().out.strip().startswith("<b>It</b> read /srv/a/b.csv.")


def test_a_page_defines_the_terms_that_it_shows_and_no_others(opened):
    sections = [
        Table("Rates", ["", "rate"], [["v-distraction", RATE]]),
        Gallery("Items", [Card(question(question="Is the gate an oracle?"), {"vt": 0})]),
        Table("AUROC", ["margin"], []),
        Figure("Logit lens", ""),
        Gallery("Placebos", []),
    ]
    text = opened(Report("", sections, ["See the FVU."], finding="It has 3 vision items.")).text
    defined = {term for term, definition in TERMS.items() if definition in text}
    assert defined == {"v-distraction", "interval", "vt", "FVU", "vision item"}
    assert "Terms" not in opened(Report("Plain", [Table("Counts", ["n"], [[1]])])).text


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("It doesn't investigate the spool.", set()),
        ("v-recovery", {"v-recovery"}),
        ("Placebos, paired (p = 0.2) at w = 1", {"placebo", "paired", "p", "w"}),
        ("one vs another", set()),
    ],
)
def test_a_term_is_found_only_as_a_whole_word(text, terms):
    assert terms_in([text]).keys() == terms


def test_every_term_can_be_found_and_is_defined_in_a_sentence():
    for term, definition in TERMS.items():
        assert term in terms_in([f"({term})"]) and definition[0].isupper() and definition.endswith(".")
