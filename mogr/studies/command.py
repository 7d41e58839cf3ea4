"""`mogr study`."""

from dataclasses import dataclass
from pathlib import Path

from mogr.config import takes
from mogr.data.degradation import INTACT
from mogr.report.page import Report, Section, Table
from mogr.runs.folder import PAGE, RESULTS, open_run
from mogr.stats import Paired
from mogr.studies import report as parts
from mogr.studies.config import StudySettings
from mogr.studies.controls import Knob, Placebos, compare_placebos, compare_vectors, turn_knob
from mogr.studies.correlation import Correlation
from mogr.studies.loaded_runs import LoadedRuns, RunMetadata
from mogr.studies.observations import group_by
from mogr.studies.relations import Cell, Predictors, Relation, asymmetry, compare_predictors, make_cells

UNREADABLE = "Replies that pick no option count as not right. The readable-only rates leave them out."
OWN_CAPTIONS = "mogr's own captions name a wrong option, so their distraction is not comparable with MoGround's 3–14%."


@dataclass(frozen=True)
class Study:
    """The analyses across runs. In all of them, a reply that picks no option counts as not right."""

    runs: list[RunMetadata]
    vectors: dict[str, dict[str, Paired]]
    """By model with an adapter: its distraction beside its base model's, on the items that the base model solves."""
    placebos: dict[str, Placebos]
    """By model."""
    knob: dict[str, Knob]
    cells: list[Cell]
    grounding: Correlation
    """Against distraction, over the cells."""
    grounding_below_ceiling: Correlation
    asymmetry: Relation
    predictors: Predictors
    commit_depth: Relation
    notes: list[str]
    out: Path


@takes(StudySettings)
def study(settings: StudySettings) -> Study:
    """Run every analysis that the finished runs allow, and say which they do not."""
    runs, seed = LoadedRuns(settings.runs), settings.seed
    with open_run("study", settings, outputs=(RESULTS, PAGE), provenance={"runs_hash": runs.digests}) as run:
        placebos, knob = {}, {}
        for name, rows in group_by(runs.observations, lambda row: row.model.name).items():
            if compared := compare_placebos([row for row in rows if row.degradation == INTACT]):
                placebos[name] = compared
            if turned := turn_knob([row for row in rows if row.item.placebo == "true"], seed):
                knob[name] = turned
        intact = [row for row in runs.observations if row.degradation == INTACT and row.item.placebo == "true"]
        plain = [row for row in intact if not row.model.tuned]
        cells = make_cells(plain, settings.cell_items)
        result = Study(
            runs=runs.metadata,
            vectors=compare_vectors(intact),
            placebos=placebos,
            knob=knob,
            cells=cells,
            grounding=Correlation.of([cell.point for cell in cells], seed),
            grounding_below_ceiling=Correlation.of([c.point for c in cells if c.point[0] < settings.ceiling], seed),
            asymmetry=asymmetry(plain, settings.cell_items, seed),
            predictors=compare_predictors(cells, seed),
            commit_depth=Relation.of(runs.commits, seed),
            notes=[*runs.notes, *_absences(runs, placebos, knob)],
            out=run.folder,
        )
        run.publish(result, Report("Controls and relations", _sections(result), result.notes))
        return result


def _absences(runs: LoadedRuns, placebos: dict[str, Placebos], knob: dict[str, Knob]) -> list[str]:
    by_model = group_by(runs.observations, lambda row: row.model)
    item_sets = {frozenset(row.item.key for row in rows) for rows in by_model.values()}
    lines = {
        "The models were not all given the same items, which blurs the relations across them.": len(item_sets) > 1,
        "Levels of the knob that were run on other or fewer items are left out.": any(
            k.left_out for k in knob.values()
        ),
        "No placebo comparison: evaluate a model on the folder that `mogr pool placebo` writes.": not placebos,
        "No grounding knob: evaluate a model on the same items at several --blur or --downscale values.": not knob,
        "Models with an adapter are left out of the cells and the relations.": any(each.tuned for each in by_model),
        UNREADABLE: not all(row.readable for row in runs.observations),
        OWN_CAPTIONS: any(each.captions.startswith("mogr's own") for each in runs.metadata),
    }
    return [line for line, applies in lines.items() if applies]


def _sections(result: Study) -> list[Section]:
    found = {
        "grounding against distraction": (result.grounding, "−0.90"),
        "the same, without the cells at ceiling": (result.grounding_below_ceiling, ""),
        "asymmetry": (result.asymmetry.correlation, "+0.86"),
        "commit depth against grounding": (result.commit_depth.correlation, "+0.88"),
        **{f"grounding knob, {name}": (each.correlation, "−0.91") for name, each in result.knob.items()},
    }
    runs = [[each.folder, each.model, each.images, each.captions] for each in result.runs]
    return [
        parts.vectors_table(result.vectors),
        *parts.placebo_sections(result.placebos),
        *parts.knob_sections(result.knob),
        parts.correlations_table(found),
        *parts.cell_sections(result.cells, result.grounding),
        parts.relation_figure("Asymmetry", result.asymmetry, "text − vision grounding", "v- minus t-distraction"),
        *parts.predictor_sections(result.predictors),
        parts.relation_figure("Commit depth", result.commit_depth, "vision grounding", "commit depth"),
        Table("The runs", ["run", "model", "images", "captions"], runs),
    ]
