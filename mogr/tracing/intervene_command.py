"""`mogr intervene`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mogr.config import takes
from mogr.data.captions import distractible
from mogr.data.drawn.pool import draw_text_items
from mogr.evaluation.loaded_model import load_model
from mogr.evaluation.scoring import queries_for
from mogr.models.residuals import chosen_layers
from mogr.report.page import Report
from mogr.runs.folder import PAGE, RESULTS, open_run
from mogr.sae.results import SaeUse
from mogr.tracing.activations import cache_activations
from mogr.tracing.analysis import MIN_ITEMS
from mogr.tracing.config import InterveneSettings
from mogr.tracing.interventions import Outcome, directions, patches, run_grid
from mogr.tracing.report import grid_sections
from mogr.tracing.tracer import Tracer

FEATURES = "features.html"


@dataclass(frozen=True)
class Interventions:
    grid: list[Outcome]
    saes: dict[int, SaeUse]
    notes: list[str]
    out: Path


@takes(InterveneSettings)
def intervene(settings: InterveneSettings) -> Interventions:
    """Run each edit and its control through the model, and count what it repairs and what it breaks."""
    loaded = load_model(settings, held_out=True)
    items, notes = distractible(loaded.pool)
    if not any(item.label == "text" for item in items):
        supplied = draw_text_items(items, max(1, len(items) // 3), settings.seed)
        items += supplied
        notes.append(f"mogr added {len(supplied):,} text-grounded items, to measure the cost in text accuracy.")
    loaded.backbone.check(queries_for(items, ("v", "vt")))
    tracer = Tracer(loaded.backbone)
    layers, provenance, study = chosen_layers(tracer.stream, settings.layers), loaded.provenance, None
    if settings.sae:
        from mogr.tracing.sae_ablation import SaeStudy  # SAELens takes seconds to import.

        study = SaeStudy(settings.sae, loaded.backbone, layers if settings.layers else None)
        layers, provenance = layers if settings.layers else sorted(study.saes), provenance | {"sae_hash": study.digests}

    recorded, outputs = replace(loaded.settings, layers=layers), (RESULTS, PAGE, FEATURES)
    with (
        open_run("intervene", recorded, outputs=outputs, provenance=provenance, items=items) as run,
        loaded.at_strength(),
    ):
        readings = cache_activations(
            tracer, items, layers, folds=settings.folds, seed=settings.seed, journal=run.journal
        )
        if not readings.folds:
            notes.append(
                f"Too few items to fit the probe and the gate{', or to rank features' * bool(study)}: "
                f"{readings.distracted.sum()} are distracted and {readings.robust.sum()} robust, "
                f"and {MIN_ITEMS} of each, on several images, are needed."
            )
        interventions = []
        for layer in layers:
            rng = np.random.default_rng([settings.seed, layer])
            interventions += [*directions(readings, layer, rng), *patches(readings, layer, rng)]
            interventions += study.examine(readings, layer, rng) if study else []
        grid = run_grid(tracer, readings, interventions, run.journal / "edits")
        sections = grid_sections(grid)
        if study:
            study.write_page(run.folder / FEATURES, loaded.metadata)
            sections.insert(1, study.table())
            notes += [*study.notes, f"{FEATURES} shows the features and what they fire on."]
        result = Interventions(grid, study.uses if study else {}, notes, run.folder)
        run.publish(result, Report("Interventions", sections, notes, loaded.metadata))
        return result
