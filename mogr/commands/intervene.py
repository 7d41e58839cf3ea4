"""`mogr intervene`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mogr.commands.run import PAGE, RESULTS, open_run
from mogr.commands.settings import InterveneSettings
from mogr.commands.subject import load_subject
from mogr.data.drawn.pool import draw_text_items
from mogr.measure.scoring import queries_for
from mogr.report.page import Report
from mogr.report.tracing import grid_sections
from mogr.settings import takes
from mogr.tracing.analysis import MIN_ITEMS
from mogr.tracing.interventions import Outcome, directions, patches, run_grid
from mogr.tracing.readings import take_readings
from mogr.tracing.tracer import Tracer

DEPTHS = (0.6, 0.75, 0.9)
"""Fixed beforehand, so that no layer is picked for looking good on the items that it is scored on."""


@dataclass(frozen=True)
class Interventions:
    grid: list[Outcome]
    notes: list[str]
    out: Path


@takes(InterveneSettings)
def intervene(settings: InterveneSettings) -> Interventions:
    """Run each edit and its control through the model, and count what it repairs and what it breaks."""
    subject = load_subject(settings)
    items, notes = subject.distractible()
    if not any(item.label == "text" for item in items):
        supplied = draw_text_items(items, max(1, len(items) // 3), settings.seed)
        items += supplied
        notes.append(f"mogr added {len(supplied):,} text-grounded items, to measure the cost in text accuracy.")
    subject.backbone.check(queries_for(items, ("v", "vt")))
    tracer = Tracer(subject.backbone)
    usual = [round(depth * (tracer.depth - 1)) for depth in DEPTHS]
    layers = sorted(set(tracer.stream.checked(settings.layers or usual)))

    recorded = replace(subject.settings, layers=layers)
    with (
        open_run("intervene", recorded, outputs=(RESULTS, PAGE), sources=subject.sources, items=items) as run,
        subject.at_strength(),
    ):
        readings = take_readings(tracer, items, layers, folds=settings.folds, seed=settings.seed, journal=run.journal)
        if not readings.folds:
            notes.append(
                f"Too few items to fit the probe and the gate: {readings.distracted.sum()} are distracted and "
                f"{readings.robust.sum()} robust, and {MIN_ITEMS} of each, on several images, are needed."
            )
        interventions = []
        for layer in layers:
            rng = np.random.default_rng([settings.seed, layer])
            interventions += [*directions(readings, layer, rng), *patches(readings, layer, rng)]
        result = Interventions(run_grid(tracer, readings, interventions, run.journal / "edits"), notes, run.folder)
        run.publish(result, Report("Interventions", grid_sections(result.grid), notes, subject.facts))
        return result
