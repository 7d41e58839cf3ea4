"""`mogr study`, which analyses finished runs together."""

from mogr.config import takes
from mogr.data.degradation import INTACT
from mogr.report.page import Report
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
from mogr.studies.finding import study_finding
from mogr.studies.loaded_runs import LoadedRuns
from mogr.studies.observations import group_by
from mogr.studies.relations import (
    Relation,
    asymmetry,
    compare_predictors,
    make_cells,
)
from mogr.studies.report import study_sections
from mogr.studies.results import Study


@takes(StudySettings)
def study(settings: StudySettings) -> Study:
    """Run every analysis that the finished runs allow, and say which they do not."""
    runs, seed = LoadedRuns(settings.runs), settings.seed
    with open_run("study", settings, outputs=(RESULTS, PAGE), provenance={"runs_hash": runs.digests}) as run:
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
            vectors=compare_vectors(intact),
            placebos=placebos,
            knob=sweeps,
            cells=cells,
            grounding=Correlation.of([cell.point for cell in cells], seed),
            grounding_below_ceiling=Correlation.of([c.point for c in cells if c.point[0] < settings.ceiling], seed),
            asymmetry=asymmetry(plain, settings.cell_items, seed),
            predictors=compare_predictors(cells, seed),
            commit_depth=Relation.of(runs.commits, seed),
            notes=[*runs.notes, *_limits(runs, placebos, sweeps)],
            out=run.folder,
        )
        run.publish(
            result,
            Report("Distraction across runs", study_sections(result), result.notes, finding=study_finding(result)),
        )
        return result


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
    if not placebos:
        notes.append("To compare placebo captions too, evaluate a model on the folder that `mogr pool placebo` writes.")
    if not sweeps:
        notes.append("To compare degraded images too, evaluate a model at several values of --blur or --downscale.")
    if any(model.tuned for model in by_model):
        notes.append("Models with an adapter are left out of the cells, and of the comparisons across models.")
    if not all(row.readable for row in runs.observations):
        notes.append("Replies that pick no option count as not right. The readable-only rates leave them out.")
    if any(run.captions.startswith("mogr's own") for run in runs.metadata):
        notes.append(
            "The captions that mogr writes name a wrong option, so the distraction that they cause is not comparable "
            "with the 3–14% that MoGround reports for natural captions."
        )
    return notes
