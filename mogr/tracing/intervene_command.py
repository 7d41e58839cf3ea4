"""The command `mogr intervene`."""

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
from mogr.tracing.report import grid_finding, grid_sections
from mogr.tracing.tracer import Tracer

FEATURES = "features.html"


@dataclass(frozen=True)
class Interventions:
    """What `mogr.intervene` returns."""

    grid: list[Outcome]
    """A row for each edit and layer. The first row is the unedited model."""
    saes: dict[int, SaeUse]
    """With `sae`, what was found for each layer's SAE."""
    notes: list[str]
    out: Path


@takes(InterveneSettings)
def intervene(settings: InterveneSettings) -> Interventions:
    """Run each edit and its control through the model, and count what it repairs and what it breaks."""
    loaded = load_model(settings, held_out=True)
    items, notes = distractible(loaded.pool)
    if not any(item.label == "text" for item in items):
        added = draw_text_items(items, max(1, len(items) // 3), settings.seed)
        items += added
        notes.append(
            f"The data has no text items, so mogr added {len(added):,} of its own. They show whether an edit stops "
            "the model from using a caption that it needs."
        )
    loaded.backbone.check(queries_for(items, ("v", "vt")))
    tracer = Tracer(loaded.backbone)
    layers, provenance, ablations = chosen_layers(tracer.stream, settings.layers), loaded.provenance, None
    if settings.sae:
        from mogr.tracing.sae_ablation import SaeAblations  # SAELens takes seconds to import.

        ablations = SaeAblations(settings.sae, loaded.backbone, layers if settings.layers else None, settings.sae_span)
        provenance = provenance | ablations.provenance
        if not settings.layers:
            layers = sorted(ablations.saes)

    recorded, outputs = replace(loaded.settings, layers=layers), (RESULTS, PAGE, FEATURES)
    with (
        open_run("intervene", recorded, outputs=outputs, provenance=provenance, items=items) as run,
        loaded.at_strength(),
    ):
        cached = cache_activations(tracer, items, layers, folds=settings.folds, seed=settings.seed, journal=run.journal)
        if not cached.folds:
            notes.append(
                "Too few items are available for the edits that are learned from data, so those are left out. "
                f"They need {MIN_ITEMS} distracted and {MIN_ITEMS} robust items, on several images, and the run has "
                f"{cached.distracted.sum()} distracted and {cached.robust.sum()} robust."
            )
        interventions = []
        for layer in layers:
            rng = np.random.default_rng([settings.seed, layer])
            interventions += [*directions(cached, layer, rng), *patches(cached, layer, rng)]
        grid = run_grid(tracer, cached, interventions, run.journal / "edits")
        if ablations:
            grid += ablations.run(tracer, cached, layers, settings.seed, run.journal / "ablations")
            grid[1:] = sorted(grid[1:], key=lambda row: row.layer or 0)
        sections = grid_sections(grid)
        if ablations:
            ablations.write_page(run.folder / FEATURES, loaded.metadata)
            sections.insert(1, ablations.table())
            notes += [*ablations.notes, f"{FEATURES} shows the features and what they fire on."]
        result = Interventions(grid, ablations.uses if ablations else {}, notes, run.folder)
        run.publish(result, Report("Interventions", sections, notes, loaded.metadata, grid_finding(grid)))
        return result
