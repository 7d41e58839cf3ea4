"""`mogr study`, which analyses finished runs together."""

import re

from mogr.config import takes
from mogr.data.degradation import INTACT
from mogr.report.page import FIGURES, TABLES, Report
from mogr.runs.folder import PAGE, RESULTS, open_run
from mogr.studies.config import StudySettings
from mogr.studies.controls import (
    DegradationSweep,
    PlaceboComparison,
    compare_degradations,
    compare_placebos,
    compare_vectors,
)
from mogr.studies.correlation import Correlation
from mogr.studies.cross_tables import cross_tables
from mogr.studies.differences import label
from mogr.studies.finding import study_finding
from mogr.studies.layer_report import layer_sections
from mogr.studies.loaded_runs import OWN_CAPTIONS, LoadedRuns
from mogr.studies.measurements import measurements
from mogr.studies.observations import group_by
from mogr.studies.relations import (
    Relation,
    asymmetry,
    compare_predictors,
    make_cells,
)
from mogr.studies.report import study_sections
from mogr.studies.results import Study

STATED = ("template", "system_prompt", "answer_by", "dtype", "quantize")


@takes(StudySettings)
def study(settings: StudySettings) -> Study:
    """Make every table and run every analysis that the finished runs allow, and say which they do not."""
    runs, seed = LoadedRuns(settings.runs), settings.seed
    tables = cross_tables(measurements(runs), runs.notes)
    provenance = {"runs_hash": [each.digest for each in runs.runs if not each.template]}
    with open_run("study", settings, outputs=(TABLES, FIGURES, RESULTS, PAGE), provenance=provenance) as run:
        placebos, sweeps = {}, {}
        for name, rows in group_by(runs.observations, lambda row: row.model.name).items():
            if compared := compare_placebos([row for row in rows if row.degradation == INTACT]):
                placebos[name] = compared
            if sweep := compare_degradations([row for row in rows if row.item.placebo == "true"], seed):
                sweeps[name] = sweep
        intact = [row for row in runs.observations if row.degradation == INTACT and row.item.placebo == "true"]
        plain = [row for row in intact if not row.model.tuned]
        cells = make_cells(plain, settings.cell_items)
        result = Study(
            runs=runs.metadata,
            tables=tables,
            vectors=compare_vectors(intact),
            placebos=placebos,
            knob=sweeps,
            cells=cells,
            grounding=Correlation.of([cell.point for cell in cells], seed),
            grounding_below_ceiling=Correlation.of([c.point for c in cells if c.point[0] < settings.ceiling], seed),
            asymmetry=asymmetry(plain, settings.cell_items, seed),
            predictors=compare_predictors(cells, seed),
            commit_depth=Relation.of(runs.commits, seed),
            notes=[*_conditions(runs), *runs.notes, *_limits(runs, placebos, sweeps)],
            out=run.folder,
        )
        sections = study_sections(result, layer_sections(runs.names))
        report = Report("Across runs", sections, result.notes, finding=study_finding(result))
        report.save_sections(run.folder)
        run.publish(result, report)
        print(f"Its tables are in {run.folder / TABLES} as CSV and LaTeX, and its figures in {run.folder / FIGURES}")
        return result


def _conditions(runs: LoadedRuns) -> list[str]:
    """Return notes on the settings that all the rates depend on, and that no row's label therefore shows."""
    first, *others = [runs.labels.setup(run) for run in runs.runs if run.models and run.settings.get("data")] or [{}]
    names = [name for name in STATED if name in first and all(each.get(name) == first[name] for each in others)]
    notes = [f"Every run has {label({name: first[name] for name in names})}."] if names else []
    stated = (each for each in runs.metadata if each.command in ("evaluate", "train-vector", "compare"))
    for images, alike in group_by(stated, lambda each: each.images).items():
        notes.append(f"Images for {', '.join(dict.fromkeys(each.model for each in alike))}: {images}.")
    return notes


def _limits(runs: LoadedRuns, placebos: dict[str, PlaceboComparison], sweeps: dict[str, DegradationSweep]) -> list[str]:
    """Return notes on the analyses that these runs do not allow, and on what limits the others."""
    by_model = group_by(runs.observations, lambda row: row.model)
    notes = []
    if len({frozenset(row.item.key for row in rows) for rows in by_model.values()}) > 1:
        notes.append(
            "The models were not all given the same items, so differences between them may come from the items."
        )
    if any(sweep.left_out for sweep in sweeps.values()):
        notes.append("Runs with degraded images that have other or fewer items than the rest are left out.")
    if by_model and not placebos:
        notes.append("To compare placebo captions too, evaluate a model on the folder that `mogr pool placebo` writes.")
    if by_model and not sweeps:
        notes.append("To compare degraded images too, evaluate a model at several values of --blur or --downscale.")
    if any(model.tuned for model in by_model):
        notes.append("Models with an adapter are left out of the cells, and of the comparisons across models.")
    if any("paired" not in point for run in runs.runs for point in run.results.get("sweep", ())):
        notes.append("An earlier mogr stored no paired distraction at each w. To get it, run train-vector again.")
    unread = (each["unreadable"] for run in runs.runs for each in run.results.get("methods", {}).values())
    if any(unread):
        notes.append("A baseline's replies that pick no option count as not right. Its own run also leaves them out.")
    if any(re.search(r"mogr added [\d,]+ ", note) for run in runs.runs for note in run.results.get("notes", ())):
        notes.append(
            "Where a run's data had no text items, mogr added its own. The vector's and the baselines' t-distraction, "
            "and the edits' text accuracy, are then on those, and accuracy under vt includes them."
        )
    if not all(row.readable for row in runs.observations):
        notes.append("Replies that pick no option count as not right. The readable-only rates leave them out.")
    if any(run.captions.startswith(OWN_CAPTIONS) for run in runs.metadata):
        notes.append(
            "The captions that mogr writes name a wrong option, so the distraction that they cause is not comparable "
            "with the 3–14% that MoGround reports for natural captions."
        )
    return notes
