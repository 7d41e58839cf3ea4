"""`mogr compare` sets a vector beside the baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.baselines.comparison import BaselineComparison
from mogr.baselines.config import CompareSettings
from mogr.baselines.methods import (
    AttentionKnockout,
    ChainOfThought,
    ContrastiveDecoding,
    Instruction,
    Method,
    Patch,
    Vector,
)
from mogr.baselines.report import comparison_finding, comparison_sections, knockout_note, latex_table
from mogr.baselines.results import MethodResult
from mogr.config import takes
from mogr.data.item import Item
from mogr.data.pool import digest_items
from mogr.evaluation.loaded_model import LoadedModel, load_model
from mogr.evaluation.questions import caption_notes, load_questions
from mogr.evaluation.scoring import distraction_queries, queries_for
from mogr.evaluation.transfer.checks import check_transfer
from mogr.evaluation.transfer.report import transfer_notes, transfer_sections, transfer_warning
from mogr.evaluation.transfer.results import Transfer
from mogr.models.adapter import StoredAdapter
from mogr.models.residuals import chosen_layers
from mogr.paths import atomic_write
from mogr.report.page import Report
from mogr.runs.folder import PAGE, PREDICTIONS, RESULTS, open_run
from mogr.runs.journal import Journal
from mogr.tracing.activations import cache_activations
from mogr.tracing.analysis import MIN_ITEMS
from mogr.tracing.interventions import fit_classifier
from mogr.tracing.tracer import Tracer
from mogr.vector.capability import NOT_CHECKED, benchmark_items, benchmark_names, load_benchmarks
from mogr.vector.config import CHOICE_ONLY
from mogr.vector.pool import complete_pool

LATEX = "table.tex"
OUTPUTS = (PREDICTIONS, LATEX, RESULTS, PAGE)


@dataclass(frozen=True)
class BaselineResults:
    """What `compare` gives: each method's results by its name, the notes on them, and the run's folder."""

    methods: dict[str, MethodResult]
    transfer: Transfer | None
    """The vector beside the base model in other layouts and tasks. It is None without a vector, or with no checks."""
    notes: list[str]
    out: Path


@takes(CompareSettings)
def compare(settings: CompareSettings) -> BaselineResults:
    """Score the base model, the vector and each baseline on the same held-out items."""
    source = load_questions(settings, settings)
    pool = complete_pool(source.items, settings.split_seed)
    notes = [*source.notes, *pool.notes]
    training = StoredAdapter.read(settings.adapter).metadata if settings.adapter else {}
    trained_on, recipe = set(training.get("questions", ())), training.get("recipe")
    selection, test = (pool.held_out(split, trained_on, notes) for split in ("val", "test"))
    settings = replace(settings, capability=benchmark_names(settings, settings.model))
    benchmarks = load_benchmarks(settings, pool, {*trained_on, *training.get("media", ())})
    capability_items = benchmark_items(benchmarks)
    loaded = load_model(settings, replace(source, items=pool.items))
    loaded.check(distraction_queries([*pool.items, *capability_items]))
    tracer = Tracer(loaded.backbone)
    layers = chosen_layers(tracer.stream, settings.layers)

    recorded = replace(loaded.settings, w=settings.w, layers=layers)
    provenance = loaded.provenance | {"capability_hash": digest_items(capability_items)}
    may_change = (*CHOICE_ONLY, "capability_hash", "w", "baselines", "window")
    with (
        open_run(
            "compare", recorded, outputs=OUTPUTS, provenance=provenance, items=pool.items, may_change=may_change
        ) as run,
        loaded.as_base(),
    ):
        comparison = BaselineComparison(
            Method(loaded.backbone), selection, test, benchmarks, settings, recipe, run.journal
        )
        to_compare = _methods(settings, loaded, recipe, tracer, layers, pool.split("train"), run.journal, notes)
        methods = {name: comparison.evaluate(name, method) for name, method in to_compare}
        transfer = None
        if loaded.adapter:
            w, known = float(methods["vector"].setting["w"]), comparison.base_answers(test, "test")
            transfer = check_transfer(loaded.adapter, w, test, settings, run.journal, known)
        notes += [*comparison.notes, *transfer_notes(transfer)]
        if "knockout" in methods:
            notes.append(knockout_note(methods["knockout"]))
        if (scale := training.get("w", 1.0)) != 1:
            notes.append(f"The adapter was exported at w = {scale:g}, so the vector's w here multiplies that.")
        notes += [note for benchmark in benchmarks for note in benchmark.notes]
        notes += [
            f"{name}: {each.unreadable:,} replies picked no one option even when asked again for the letter. They "
            "count as not right, except in its readable-only row, which leaves them out as the paper does."
            for name, each in methods.items()
            if each.unreadable
        ]
        if not benchmarks:
            notes.append(NOT_CHECKED)
        run.write_lines(PREDICTIONS, comparison.rows)
        conditions = [f"Images: {loaded.backbone.image_setting}.", f"Prompt: {loaded.metadata['Prompt']}."]
        conditions += caption_notes(test)
        notes = [*conditions, *notes]
        with atomic_write(run.folder / LATEX) as scratch:
            scratch.write_text(latex_table(methods, conditions), encoding="utf-8")
        result = BaselineResults(methods, transfer, notes, run.folder)
        metadata = {name: value for name, value in loaded.metadata.items() if name != "Adapter"}
        sections = [*comparison_sections(methods), *transfer_sections(transfer)]
        finding = " ".join([comparison_finding(methods), *comparison.warnings]) + transfer_warning(transfer)
        run.publish(result, Report("The vector beside the baselines", sections, notes, metadata, finding=finding))
        return result


def _methods(
    settings: CompareSettings,
    loaded: LoadedModel,
    recipe: str | None,
    tracer: Tracer,
    layers: Sequence[int],
    training: Sequence[Item],
    journal: Journal,
    notes: list[str],
) -> Iterator[tuple[str, Method]]:
    backbone = loaded.backbone
    yield "base", Method(backbone)
    if loaded.adapter:
        grid = settings.strengths(recipe) if settings.w is None else [settings.w]
        yield "vector", Vector(backbone, loaded.adapter, grid)
    baselines = {
        "instruction": Instruction(backbone),
        "chain-of-thought": ChainOfThought(backbone, settings.reply_tokens),
        "contrastive": ContrastiveDecoding(backbone),
        "patch-all": Patch(backbone, tracer, layers),
        "patch-oracle": Patch(backbone, tracer, layers, oracle=True),
        "knockout": AttentionKnockout(backbone, tracer, settings.window),
    }
    yield from ((name, method) for name, method in baselines.items() if name in settings.baselines)
    if "patch-gate" in settings.baselines:
        items = [item for item, _ in queries_for(training, ["vt"])]
        activations = cache_activations(tracer, items, layers, journal=journal / "gate")
        if min(activations.distracted.sum(), activations.robust.sum()) < MIN_ITEMS:
            notes.append(
                f"patch-gate was not run. Its gate is fitted on the train split, which must hold at least {MIN_ITEMS} "
                f"distracted items and {MIN_ITEMS} robust ones."
            )
        else:
            gates = {layer: fit_classifier(activations.vt[layer].numpy(), activations.distracted) for layer in layers}
            yield "patch-gate", Patch(backbone, tracer, layers, gates)
