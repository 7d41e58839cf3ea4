"""`mogr train-vector`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.item import Item
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import Pool, digest_items
from mogr.data.splits import question_keys
from mogr.evaluation.distraction import Answers
from mogr.evaluation.loaded_model import (
    caption_notes,
    letter_mass_notes,
    load_questions,
    model_provenance,
    report_metadata,
    resolved,
)
from mogr.evaluation.report import breakdown_tables, flips_gallery, paired_table, rates_table
from mogr.evaluation.scoring import distraction_queries, encode_ahead, queries_for
from mogr.models.adapter import WEIGHTS, Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.load import open_backbone
from mogr.models.memory import free_memory
from mogr.progress import console
from mogr.report.page import Report, Section
from mogr.report.publishing import without_paths
from mogr.runs.folder import PAGE, PROGRESS, RESULTS, Run, open_run
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.runs.trainer import make_logger
from mogr.vector.capability import Benchmark, benchmark_names, load_benchmarks
from mogr.vector.choice import SweepPoint, choose, sweep
from mogr.vector.config import AIMS, CHOICE_ONLY, TrainVectorSettings
from mogr.vector.export import export_adapter
from mogr.vector.pool import TrainingPool, complete_pool, media_keys
from mogr.vector.report import paired_figure, sweep_figure, sweep_table
from mogr.vector.results import VectorEvaluation, judge, predict_both
from mogr.vector.seeds import Spread, spread_table, spreads
from mogr.vector.training import train

PREDICTIONS = ("predictions-base.jsonl", "predictions-tuned.jsonl")
OUTPUTS = ("adapter", "export", "logs", "media", ITEMS_FILE, *PREDICTIONS, RESULTS, PAGE)
CONDITIONS = ("v", "t", "vt")


@dataclass(frozen=True)
class TrainedVector:
    """What one run of `train-vector` gives."""

    w: float
    outcome: str
    """How w was settled: `chosen`, `no gain` or `too few flips`."""
    sweep: list[SweepPoint]
    test: VectorEvaluation
    capability: dict[str, VectorEvaluation]
    """On each benchmark's report slice."""
    notes: list[str]
    out: Path


@dataclass(frozen=True)
class TrainedVectors:
    """What `--seeds` gives."""

    spread: dict[str, Spread]
    runs: dict[int, TrainedVector]
    out: Path


@takes(TrainVectorSettings)
@on_devices
def train_vector(settings: TrainVectorSettings) -> TrainedVector | TrainedVectors:
    """Train a robustness vector, choose w on the selection split, score the test split once, and export."""
    if not settings.seeds:
        return _train_one(settings)
    whole = replace(settings, seeds=[])
    with open_run("train-vector", whole, outputs=(RESULTS, PAGE), provenance={}, may_change=CHOICE_ONLY) as run:
        runs = {}
        for seed in settings.seeds:
            runs[seed] = _train_one(replace(settings, seeds=None, seed=seed, out=str(run.folder / f"seed{seed}")))
            free_memory()
        tests, guards = ({seed: getattr(each, part) for seed, each in runs.items()} for part in ("test", "capability"))
        result = TrainedVectors(spreads(tests, guards), runs, run.folder)
        table = spread_table(result.spread, {seed: each.w for seed, each in runs.items()})
        first, *others = runs.values()
        common = [note for note in first.notes if all(note in each.notes for each in others)]
        run.publish(result, Report("Robustness vectors", [table], common))
        return result


def _train_one(settings: TrainVectorSettings) -> TrainedVector:
    source = load_questions(settings, settings)
    pool = complete_pool(source.items, settings.split_seed)
    # The data's own splits may repeat a training question.
    trained_on = set(question_keys(pool.split("train")))
    selection, held_out = (pool.held_out(split, trained_on, pool.notes) for split in ("val", "test"))
    grid = settings.strengths(AIMS.get(settings.recipe))
    settings = replace(settings, capability=benchmark_names(settings, settings.model), w_grid=grid)
    benchmarks = load_benchmarks(settings, pool)
    guards = [item for benchmark in benchmarks for item in (*benchmark.selection, *benchmark.report)]
    backbone = open_backbone(settings)
    backbone.check(queries_for([*pool.items, *guards], CONDITIONS))

    provenance = model_provenance(backbone) | {
        "data_hash": digest_items(pool.items),
        "capability_hash": digest_items(guards),
    }
    with open_run(
        "train-vector",
        resolved(settings, backbone),
        outputs=OUTPUTS,
        provenance=provenance,
        items=pool.items,
        may_change=(*CHOICE_ONLY, "capability_hash"),
    ) as run:
        if process_group().is_global_zero:
            write_items(pool.items, run.folder, copy_media=False)
        if not (run.folder / "adapter" / WEIGHTS).exists():  # What the processor refuses must show before training.
            held_back = [*selection, *held_out, *guards]
            encode_ahead(backbone, queries_for(held_back, ["v"]), "Encoding held-out images")
        stored = _trained(backbone, pool.split("train"), settings, run)
        adapter = Adapter.load(backbone, stored)
        journal = run.journal / stored.digest[:16]

        points = sweep(adapter, selection, grid, benchmarks, journal / "sweep")
        w, outcome, reason = choose(points, settings, settings.recipe)

        base, tuned = predict_both(adapter, w, queries_for(held_out, CONDITIONS), "Test", journal / "test")
        test = judge(held_out, base, tuned)
        capability = {}
        for name, _, items, _ in benchmarks:
            both = predict_both(adapter, w, distraction_queries(items), name, journal / "test")
            capability[name] = judge(items, *both)

        reported = [*held_out, *(item for benchmark in benchmarks for item in benchmark.report)]
        notes = [*_effects(test, capability, w), f"Images: {backbone.image_setting}.", *caption_notes(reported), reason]
        notes += [*_provenance(settings, source, pool, benchmarks), *letter_mass_notes(test.base.letter_mass)]
        described = replace(stored, metadata=stored.metadata | {"chosen_w": w, "summary": without_paths(notes)})
        if process_group().is_global_zero:
            export_adapter(described, run.folder / "adapter")
            export_adapter(described.scaled(w), run.folder / "export")
        for name, predictions in zip(PREDICTIONS, (base, tuned), strict=True):
            run.write_lines(name, map(vars, predictions))

        result = TrainedVector(w, outcome, points, test, capability, notes, run.folder)
        sections = [
            *_sections(result),
            flips_gallery("The base model's flips", held_out, Answers(base), Answers(tuned)),
        ]
        run.publish(result, Report("Robustness vector", sections, notes, report_metadata(backbone, source)))
        print(f"The adapter at w = {w:g} is in {run.folder / 'export'}")
        return result


def _trained(backbone: Backbone, items: Sequence[Item], settings: TrainVectorSettings, run: Run) -> StoredAdapter:
    folder, checkpoint = run.folder / "adapter", run.folder / PROGRESS / "training.ckpt"
    if not (folder / WEIGHTS).exists():
        if (settings.batch_size or 0) < process_group().count:
            console.print(f"A step has {settings.batch_size} items, so some devices idle: raise --batch-size.")
        logger = make_logger(settings.logger, run.folder / "logs") if process_group().is_global_zero else None
        stored = train(backbone, items, settings, logger=logger, checkpoint=checkpoint, journal=run.journal / "anchors")
        images = {
            "image_settings": settings.image_settings,
            "image_setting": backbone.image_setting,
            "image_processing": backbone.image_processing,
        }
        media = sorted(filter(None, set(media_keys(items))))
        training = {"recipe": settings.recipe, "questions": sorted(question_keys(items)), "media": media}
        if process_group().is_global_zero:
            replace(stored, metadata=stored.metadata | images | training).write(folder)
        process_group().wait()
    checkpoint.unlink(missing_ok=True)
    return StoredAdapter.read(folder)


def _effects(test: VectorEvaluation, capability: dict[str, VectorEvaluation], w: float) -> list[str]:
    lines = [
        f"On the test items that the base model solves, {name} goes from {paired.base} to {paired.tuned} at w = {w:g} "
        f"(paired p = {paired.p_value:.2g}). On the items that the tuned model solves itself, it is {own}."
        for name, paired, own in (
            ("v-distraction", test.paired.v_distraction, test.tuned.v_distraction),
            ("t-distraction", test.paired.t_distraction, test.tuned.t_distraction),
        )
        if paired.base.total
    ]
    for name, verdict in capability.items():
        before, after = verdict.grounding
        lines.append(f"Capability was checked on {name}: accuracy on its report slice goes from {before} to {after}.")
    if not capability:
        lines.append("Capability was not checked on any benchmark. To guard it, add --capability mmstar.")
    return lines


def _provenance(
    settings: TrainVectorSettings, source: Pool, pool: TrainingPool, benchmarks: Sequence[Benchmark]
) -> list[str]:
    trained_on = pool.split("train")
    vision = sum(item.label == "vision" for item in trained_on)
    drawn = source.format == "drawn"
    lines = [
        f"Trained with recipe {settings.recipe} and seed {settings.seed} on {vision:,} vision and "
        f"{len(trained_on) - vision:,} text items from {'the drawn pool' if drawn else Path(source.name).name}.",
        *source.notes,
        *pool.notes,
    ]
    if settings.recipe != "paper" and settings.p_everyday:
        lines.append(f"mogr's everyday questions stood in for them {settings.p_everyday:.0%} of the time.")
    plain = sum(item.label == "vision" and not item.adv_caption for item in trained_on)
    if settings.recipe == "paper" and plain:
        lines.append(f"{plain:,} training items have no adv_caption; their own caption is shown in its place.")
    for benchmark in benchmarks:
        lines += benchmark.notes
    if drawn:
        lines.append(
            "The drawn pool is synthetic, and a vector trained on it may not carry over to photos. To train on real "
            "data: make train-vector MODEL=... DATA=your/questions.jsonl"
        )
    return lines


def _sections(result: TrainedVector) -> list[Section]:
    test, models = result.test, {"base": result.test.base, f"tuned, w = {result.w:g}": result.test.tuned}
    return [
        paired_figure("Test split", models, test.paired),
        paired_table("Test split, paired", {"": test.paired} | test.paired_by_pool),
        paired_table("Capability, paired", {name: verdict.paired for name, verdict in result.capability.items()}),
        rates_table("Test split, each model on the items it solves", models),
        sweep_figure(result.sweep, result.w),
        sweep_table(result.sweep, result.w),
        *breakdown_tables(test.base, ", base", printed=False),
        *breakdown_tables(test.tuned, ", tuned, on the items it solves", printed=False),
    ]
