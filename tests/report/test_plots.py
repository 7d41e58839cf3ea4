import numpy as np
import pytest

from mogr.easy_options import audit_report
from mogr.report import plots
from mogr.stats import Rate
from tests.report.test_markup import NAME, OUTCOMES

HALF, FEW, NOTHING = Rate.from_counts(8, 15), Rate.from_counts(1, 15), Rate.from_counts(0, 0)


@pytest.fixture
def drawn(monkeypatch):
    """Make the plotting functions return matplotlib's figure."""
    for module in (plots, audit_report):
        monkeypatch.setattr(module, "finished", lambda _title, figure, _note: figure)


def test_a_bars_number_stands_at_the_height_that_it_states(drawn):
    (axes,) = plots.rate_bars("", {"rate": {"": {"a": HALF, "b": FEW}}}, "").axes
    assert [(text.get_text(), text.xy[1]) for text in axes.texts] == [("53", HALF.rate), ("7", FEW.rate)]


def test_one_rate_alone_makes_no_chart():
    assert not plots.rate_bars("", {"rate": {"": {"a": HALF, "b": NOTHING}}, "other": {"": {}}}, "").uri


def test_a_series_keeps_its_colour_in_a_subplot_that_lacks_another(drawn):
    charts = {"first": {"base": {"a": HALF}, "tuned": {"a": FEW}}, "second": {"tuned": {"a": FEW}}}
    first, second = plots.rate_bars("", charts, "").axes
    base, tuned, alone = (bar.get_facecolor() for bar in (*first.patches, *second.patches))
    assert base != tuned == alone


def test_a_rate_stays_in_its_row_when_a_measure_lacks_another(drawn):
    _, second = plots.rate_rows("", {"first": {"a": HALF, "b": HALF}, "second": {"b": FEW}}, "").axes
    assert [tuple(line.get_xydata()[0]) for line in second.lines if line.get_marker() == "o"] == [(FEW.rate, 1)]


def test_heat_maps_share_a_scale_that_is_centred_on_zero(drawn):
    figure = plots.heat_map("", {"one": [[0.1, np.nan]], "two": [[-0.2, 0.5]]}, ["image"], "", columns=[4, 8])
    assert [axes.images[0].get_clim() for axes in figure.axes[:2]] == [(-0.5, 0.5)] * 2
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == ["4", "8"]


def test_a_heat_map_of_nothing_is_not_shown():
    assert not plots.heat_map("", {"": [[np.nan]]}, [NAME], "").uri


def test_the_audit_tells_models_from_heuristics_by_colour(drawn):
    (axes,) = audit_report.above_chance_figure("", {"": OUTCOMES.bias()}).axes
    *models, matcher, position = (bar.get_facecolor() for bar in axes.patches)
    assert matcher == position and len({*models, matcher}) == 4
