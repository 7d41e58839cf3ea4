"""`mogr train-vector` trains a vector, chooses its strength, tests it and exports it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.config import takes
from mogr.data.item import Item
from mogr.data.native import ITEMS_FILE, write_items
from mogr.data.pool import Pool, digest_items
from mogr.data.splits import question_keys
from mogr.evaluation.distraction import Answers
from mogr.evaluation.loaded_model import letter_mass_notes
from mogr.evaluation.provenance import model_provenance, report_metadata, resolved
from mogr.evaluation.questions import caption_notes, load_questions
from mogr.evaluation.report import flips_gallery
from mogr.evaluation.scoring import distraction_queries, encode_ahead, queries_for
from mogr.evaluation.transfer.checks import check_transfer
from mogr.evaluation.transfer.report import transfer_notes, transfer_sections, transfer_warning
from mogr.evaluation.transfer.results import Transfer
from mogr.models.adapter import WEIGHTS, Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.conditions import lacking
from mogr.models.load import open_backbone
from mogr.models.memory import free_memory
from mogr.progress import console
from mogr.report.page import Report
from mogr.report.publishing import without_paths
from mogr.runs.folder import PAGE, PROGRESS, RESULTS, Run, open_run, read_record, run_folder
from mogr.runs.launch import on_devices
from mogr.runs.processes import process_group
from mogr.runs.trainer import make_logger
from mogr.vector.capability import Benchmark, benchmark_items, benchmark_names, load_benchmarks
from mogr.vector.choice import SweepPoint, sweep
from mogr.vector.config import CHOICE_ONLY, TrainVectorSettings
from mogr.vector.export import card_table, export_adapter
from mogr.vector.guarded_choice import choose_guarded, guard_for
from mogr.vector.pool import TrainingPool, complete_pool
from mogr.vector.recipes import find_recipe
from mogr.vector.report import effect_notes, vector_finding, vector_sections
from mogr.vector.results import VectorEvaluation, predict_at, predict_both
from mogr.vector.seeds import Spread, spread_finding, spread_table, spreads
from mogr.vector.training import train

PREDICTIONS = ("predictions-base.jsonl", "predictions-tuned.jsonl")
OUTPUTS = ("adapter", "export", "logs", "media", ITEMS_FILE, *PREDICTIONS, RESULTS, PAGE)
CONDITIONS = ("v", "t", "vt")
EXAMPLES_PER_VALIDATION_ITEM = 64
"""Validating on one item for every so many training examples adds about a twentieth to the time of training."""
MIN_VALIDATION_ITEMS = 4


@dataclass(frozen=True)
class TrainedVector:
    """What one run of `train-vector` gives."""

    w: float
    """The strength that was chosen, and at which the vector is tested and exported."""
    outcome: str
    """How w was settled: `chosen`, `no gain`, `too few flips`, `harmful` or `own layout only`."""
    sweep: list[SweepPoint]
    """What each strength that was tried does on the selection data."""
    test: VectorEvaluation
    """The base and the tuned model on the test split."""
    capability: dict[str, VectorEvaluation]
    """The same on each capability benchmark, on rows that were not used to choose w."""
    transfer: Transfer | None
    """The two models in other layouts and tasks, on the test split. It is None with `check_items=0`."""
    warnings: list[str]
    """Sentences on any harm that the transfer checks found, and on how they moved w."""
    notes: list[str]
    """The results and how they were obtained, in sentences, as the model card gives them."""
    out: Path
    """The run's folder. Its `adapter` is at w = 1, and its `export` at the chosen w."""


@dataclass(frozen=True)
class TrainedVectors:
    """What `train-vector` gives with several seeds: the spread of each test rate, and each seed's own run."""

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
        tests = {seed: each.test for seed, each in runs.items()}
        capability = {seed: each.capability for seed, each in runs.items()}
        transfer = {seed: each.transfer for seed, each in runs.items()}
        result = TrainedVectors(spreads(tests, capability, transfer), runs, run.folder)
        table = spread_table(result.spread, {seed: each.w for seed, each in runs.items()})
        first, *others = runs.values()
        common = [note for note in first.notes if all(note in each.notes for each in others)]
        warnings = [f"Seed {seed}: {' '.join(each.warnings)}" for seed, each in runs.items() if each.warnings]
        examples = [
            each._replace(title=f"{each.title}, seed {settings.seeds[0]}")
            for each in transfer_sections(first.transfer)[1:]
        ]
        finding = " ".join([spread_finding(result.spread), *warnings])
        run.publish(result, Report("Robustness vectors", [table, *examples], common, finding=finding))
        return result


def _train_one(settings: TrainVectorSettings) -> TrainedVector:
    source = load_questions(settings, settings)
    pool = complete_pool(source.items, settings.split_seed)
    # The data's own splits may repeat a training question.
    trained_on = set(question_keys(pool.split("train")))
    selection, held_out = (pool.held_out(split, trained_on, pool.notes) for split in ("val", "test"))
    grid = settings.strengths(settings.recipe)
    settings = replace(settings, capability=benchmark_names(settings, settings.model), w_grid=grid)
    settings = _guarded_as_before(settings)
    benchmarks = load_benchmarks(settings, pool)
    capability_items = benchmark_items(benchmarks)
    backbone = open_backbone(settings)
    backbone.check(queries_for([*pool.items, *capability_items], CONDITIONS))

    provenance = model_provenance(backbone) | {
        "data_hash": digest_items(pool.items),
        "capability_hash": digest_items(capability_items),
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
            held_back = [*selection, *held_out, *capability_items]
            encode_ahead(backbone, queries_for(held_back, ["v"]), "Encoding held-out images")
        stored = _trained(backbone, pool.split("train"), selection, settings, run)
        adapter = Adapter.load(backbone, stored)
        journal = run.journal / stored.digest[:16]

        points = sweep(adapter, selection, grid, benchmarks, journal / "sweep")
        known = predict_at(adapter, 0.0, distraction_queries(selection), "Scoring selection", journal / "sweep")
        guard = guard_for(settings, settings.recipe, adapter, selection, Answers(known), journal)
        w, outcome, reason, points, warnings = choose_guarded(points, settings, settings.recipe, guard)

        base, tuned = predict_both(adapter, w, queries_for(held_out, CONDITIONS), "Test", journal / "test")
        test = VectorEvaluation.of(held_out, base, tuned)
        capability = {}
        for name, _, items, _ in benchmarks:
            both = predict_both(adapter, w, distraction_queries(items), name, journal / "test")
            capability[name] = VectorEvaluation.of(items, *both)
        transfer = check_transfer(adapter, w, held_out, settings, journal, Answers(base))
        if harm := transfer_warning(transfer):
            warnings.append(harm.strip())

        reported = [*held_out, *(item for benchmark in benchmarks for item in benchmark.report)]
        finding = " ".join([vector_finding(test, w), *warnings])
        notes = [*effect_notes(test, capability), f"Images: {backbone.image_setting}."]
        notes.append(f"Prompt: {backbone.layout.description}.")
        notes += [*caption_notes(reported), *transfer_notes(transfer), reason]
        notes += [*_training_notes(settings, source, pool, benchmarks), *letter_mass_notes(test.base.letter_mass)]
        summary = without_paths([finding, *notes])
        # A card is published, so it describes no images but mogr's own.
        tables = [card_table(table) for table in transfer_sections(transfer)[: 2 if source.format == "drawn" else 1]]
        described = replace(stored, metadata=stored.metadata | {"chosen_w": w, "summary": summary, "tables": tables})
        if process_group().is_global_zero:
            export_adapter(described, run.folder / "adapter")
            export_adapter(described.scaled(w), run.folder / "export")
        for name, predictions in zip(PREDICTIONS, (base, tuned), strict=True):
            run.write_lines(name, map(vars, predictions))

        result = TrainedVector(w, outcome, points, test, capability, transfer, warnings, [finding, *notes], run.folder)
        sections = [
            *vector_sections(test, capability, points, w, transfer),
            flips_gallery("Items on which the base model is distracted", held_out, Answers(base), Answers(tuned)),
        ]
        metadata = report_metadata(backbone, source)
        run.publish(result, Report("Robustness vector", sections, notes, metadata, finding=finding))
        print(f"The adapter at w = {w:g} is in {run.folder / 'export'}")
        return result


def _guarded_as_before(settings: TrainVectorSettings) -> TrainVectorSettings:
    """A run that chose its w without the guard keeps that w, and so its export, unless `guard` is given."""
    earlier = read_record(run_folder("train-vector", settings)).get("settings", {})
    repeated = earlier.get("recipe") == settings.recipe and not settings.overwrite
    if repeated and settings.guard is None and earlier.get("guard", False) is False:
        return replace(settings, guard=False)
    return settings


def _trained(
    backbone: Backbone, items: Sequence[Item], selection: Sequence[Item], settings: TrainVectorSettings, run: Run
) -> StoredAdapter:
    folder, checkpoint = run.folder / "adapter", run.folder / PROGRESS / "training.ckpt"
    if not (folder / WEIGHTS).exists():
        if (settings.batch_size or 0) < process_group().count:
            console.print(f"A step has {settings.batch_size} items, so some devices idle: raise --batch-size.")
        logger = make_logger(settings.logger, run.folder / "logs") if process_group().is_global_zero else None
        stored = train(
            backbone,
            items,
            settings,
            val_items=_validation_sample(selection, len(items), settings),
            logger=logger,
            checkpoint=checkpoint,
            journal=run.journal / "references",
        )
        if process_group().is_global_zero:
            stored.write(folder)
        process_group().wait()
    checkpoint.unlink(missing_ok=True)
    return StoredAdapter.read(folder)


def _validation_sample(selection: Sequence[Item], train_size: int, settings: TrainVectorSettings) -> list[Item]:
    """A few items are enough for a learning curve. The whole selection split is scored afterwards, to choose w."""
    if settings.logger == "none":
        return []
    usable = [item for item in selection if not lacking(item, "vt")]
    count = max(MIN_VALIDATION_ITEMS, train_size * (settings.epochs or 1) // EXAMPLES_PER_VALIDATION_ITEM)
    return random.Random(settings.split_seed).sample(usable, min(count, len(usable)))


def _training_notes(
    settings: TrainVectorSettings, source: Pool, pool: TrainingPool, benchmarks: Sequence[Benchmark]
) -> list[str]:
    trained_on = pool.split("train")
    vision = sum(item.label == "vision" for item in trained_on)
    drawn = source.format == "drawn"
    lines = [
        f"The vector was trained with recipe {settings.recipe} and seed {settings.seed}, on {vision:,} vision and "
        f"{len(trained_on) - vision:,} text items from {'the drawn pool' if drawn else Path(source.name).name}.",
        *source.notes,
        *pool.notes,
        *find_recipe(settings.recipe).notes(trained_on, settings),
    ]
    for benchmark in benchmarks:
        lines += benchmark.notes
    if drawn:
        lines.append(
            "The drawn pool is synthetic, and a vector trained on it may not carry over to photos. To train on real "
            "data, add --data your/questions.jsonl, or DATA=your/questions.jsonl with make."
        )
    return lines
