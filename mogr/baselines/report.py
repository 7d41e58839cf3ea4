"""The methods of `mogr compare` as tables, LaTeX and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mean

from mogr.baselines.results import MethodResult
from mogr.report.cells import Cell, Number, as_number
from mogr.report.latex import comments
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import finished, legend, mark, panels, percent, rate_rows, styled
from mogr.stats import Paired
from mogr.vector.report import base_finding, tuned_outcome


def comparison_finding(methods: Mapping[str, MethodResult]) -> str:
    """Return the main result in two sentences: the base model's v-distraction, the vector's and the best baseline's."""
    base = methods["base"].paired.v_distraction.base
    finding = base_finding(base)
    if not base.total:
        return finding
    outcomes = {name: tuned_outcome(each.paired.v_distraction) for name, each in methods.items()}
    others = [f"{outcomes['vector']} with the vector"] if "vector" in methods else []
    # The oracle knows the right answers, so it is a bound and no rival.
    if baselines := [name for name in methods if name not in ("base", "vector", "patch-oracle")]:
        best = min(baselines, key=lambda name: methods[name].paired.v_distraction.tuned.count)
        others.append(f"{outcomes[best]} with {best}, the lowest of the baselines that do not know the answers")
        if best == "knockout":  # Its low v-distraction alone would flatter it.
            return f"{finding} That becomes {', and '.join(others)}. {_knockout_cost(methods[best])}"
    return f"{finding} That becomes {', and '.join(others)}." if others else finding


def knockout_note(knockout: MethodResult) -> str:
    """Return the sentences that say how the knockout was chosen, and what it costs on items that need their caption."""
    chosen = "The knockout is the one with the least v-distraction on the selection split, whatever it costs."
    return f"{chosen} {_knockout_cost(knockout)}"


def _knockout_cost(knockout: MethodResult) -> str:
    cost = knockout.paired.t_distraction
    rates = f", whose t-distraction is {cost.tuned} with it and {cost.base} without" if cost.base.total else ""
    return f"The knockout hides the caption from text items too{rates}."


def comparison_sections(methods: Mapping[str, MethodResult]) -> list[Section]:
    """Return the plots, the paired table, and the table of each method on the items that it solves itself."""
    listed = _with_readable_only(methods)
    own: list[list[Cell]] = [
        [name, _setting(each), each.own.v_distraction, each.own.t_distraction, _time(each)]
        for name, each in listed.items()
    ]
    paired: list[list[Cell]] = [[name, *map(_against_base, _columns(each).values())] for name, each in listed.items()]
    return [
        _side_by_side(methods),
        _trade_off(methods),
        Table(
            "On the items that the base model solves",
            ["method", *_columns(methods["base"])],
            paired,
            "Accuracy is over all items, under vt. p is an exact McNemar test against the base model.",
        ),
        Table(
            "Each method on the items that it solves",
            ["method", "setting", "v-distraction", "t-distraction", "time per item"],
            own,
            "The time is for one answer under vt, with the image already encoded.",
        ),
    ]


def latex_table(methods: Mapping[str, MethodResult], notes: Sequence[str] = ()) -> str:
    """Return the paired table as LaTeX, for the booktabs and graphicx packages.

    Args:
        methods: Each method's results, by its name.
        notes: Sentences for the table's caption. They are written as comments above it.
    """
    columns = [f"{name}, paired" if name.endswith("-distraction") else name for name in _columns(methods["base"])]
    rows: list[list[Cell]] = [
        [
            f"{name} ({_setting(each)})" if each.setting else name,
            *(paired.tuned for paired in _columns(each).values()),
            _time(each),
        ]
        for name, each in _with_readable_only(methods).items()
    ]
    about = "Intervals are Wilson's, at 95%. Distraction is on the items that the base model solves."
    return comments(notes) + Table("", ["Method", *columns, "Time per item"], rows, about).latex()


def _with_readable_only(methods: Mapping[str, MethodResult]) -> dict[str, MethodResult]:
    """Each method, followed by its results without unreadable replies if it has any."""
    listed = {}
    for name, each in methods.items():
        listed[name] = each
        if each.readable_only:
            listed[f"{name}, readable only"] = each.readable_only
    return listed


def _side_by_side(methods: Mapping[str, MethodResult]) -> Figure:
    columns = {
        measure: {name: _columns(each)[measure].tuned for name, each in methods.items()}
        for measure in _columns(methods["base"])
    }
    note = "Distraction is on the items that the base model solves. Lines are Wilson 95% intervals."
    return rate_rows("At a glance", columns, note, grey=["base"])


@styled
def _trade_off(methods: Mapping[str, MethodResult]) -> Figure:
    figure, (axes,) = panels(width=4.2, height=3)
    for number, (name, each) in enumerate(methods.items()):
        distraction = each.paired.v_distraction.tuned
        scores = [paired.tuned.rate for paired in each.capability.values()] or [_accuracy(each).tuned.rate]
        if distraction.total and None not in scores:
            across = mean(score or 0 for score in scores)
            # Hollow, since methods that leave capability alone land on one another.
            axes.plot(
                across, distraction.rate, ls="", label=name, markersize=8, fillstyle="none", mew=1.3, **mark(number)
            )
            axes.vlines(across, distraction.low, distraction.high, color=f"C{number}", linewidth=0.8, alpha=0.5)
    label = "mean benchmark accuracy" if methods["base"].capability else "accuracy under vt"
    axes.set(xlabel=label, ylabel="v-distraction", ylim=(0, None))
    percent(axes.xaxis, axes.yaxis)
    legend(figure, beside=True)
    return finished("Distraction against capability", figure, "Lower right is better. Lines are Wilson 95% intervals.")


def _columns(each: MethodResult) -> dict[str, Paired]:
    columns = {"v-distraction": each.paired.v_distraction, "t-distraction": each.paired.t_distraction}
    return columns | {"accuracy": _accuracy(each)} | {f"on {name}": score for name, score in each.capability.items()}


def _accuracy(each: MethodResult) -> Paired:
    return each.paired.accuracy.get("vt", Paired.of([]))


def _against_base(paired: Paired) -> Cell:
    number = as_number(paired.tuned)
    return replace(number, p_value=paired.p_value) if number and (paired.only_base or paired.only_tuned) else number


def _setting(each: MethodResult) -> str:
    return ", ".join(
        f"{name} = {value if isinstance(value, str) else format(value, 'g')}" for name, value in each.setting.items()
    )


def _time(each: MethodResult) -> Number | None:
    return None if each.seconds is None else Number(1000 * each.seconds, ",.0f", unit="ms")
