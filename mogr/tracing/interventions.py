"""Edits that might undo distraction, each beside its control. Whatever is learned is cross-fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.stats import Paired, Rate
from mogr.tracing.activations import CachedActivations, are_right
from mogr.tracing.tracer import Edit, Tracer

PROBE_C = 0.05


class Intervention(NamedTuple):
    name: str
    edit: Edit
    control: str | None = None
    """The name of its control, at the same layer."""
    applied: np.ndarray | None = None
    """[items]: the items that it changes, if not all."""


@dataclass(frozen=True)
class Outcome:
    """One row of the grid. Every rate is under `vt`, on sets fixed by the unedited model."""

    edit: str
    layer: int | None
    applied: Rate
    recovery: Rate
    """Distracted items now right."""
    damage: Rate
    """Robust items now wrong."""
    v_distraction: Rate
    text_accuracy: Rate
    control: str | None = None
    p_value: float | None = None
    """Exact McNemar test of recovery against the control's."""


def patches(readings: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
    """The `v` pass's residual put into the `vt` pass: of all items, the distracted ones, or those a gate picks."""
    source_activations = readings.v[layer]

    def patch(
        name: str, where: np.ndarray, source: np.ndarray | None = None, control: str | None = None
    ) -> Intervention:
        def function(own: Tensor, places: list[int]) -> Tensor:
            given = source_activations[places if source is None else source[places]]
            return torch.where(torch.from_numpy(where[places])[:, None], given, own)

        return Intervention(name, Edit(layer, function), control, where)

    everywhere = np.ones(len(source_activations), dtype=bool)
    found = [patch("patch all", everywhere, control="patch from another item")]
    if len(source_activations) > 1:
        found.append(patch("patch from another item", everywhere, other_items(readings.images, rng)))
    found.append(patch("patch by oracle", readings.distracted))
    if readings.folds:
        fires = gate(readings, layer)
        found.append(patch("patch by gate", fires, control="patch at random"))
        found.append(patch("patch at random", rng.permutation(fires)))
    return found


def other_items(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each item, another at random: on another image, unless there is only one."""
    groups = images if len(set(images)) > 1 else np.arange(len(images))
    others = rng.integers(len(groups), size=len(groups))
    while (same := groups[others] == groups).any():
        others[same] = rng.integers(len(groups), size=same.sum())
    return others


def gate(readings: CachedActivations, layer: int) -> np.ndarray:
    """[items]: whether a classifier that saw neither the item nor its image takes it for distracted."""
    residuals, fires = readings.vt[layer].numpy(), np.zeros_like(readings.distracted)
    for fitted, held in readings.folds:
        fires[held] = fit_classifier(residuals[fitted], readings.distracted[fitted]).predict(residuals[held])
    return fires


def directions(readings: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
    """Project out the direction that tells distracted from robust items, in standardised space, or a random one."""
    if not readings.folds:
        return []
    residuals = readings.vt[layer].numpy()
    shifts = {"probe direction": np.zeros_like(residuals), "random direction": np.zeros_like(residuals)}
    for fitted, held in readings.folds:
        solved = fitted[(readings.distracted | readings.robust)[fitted]]
        scaler, probe = fit_classifier(residuals[solved], readings.distracted[solved])
        for shift, direction in zip(
            shifts.values(), (probe.coef_[0], rng.normal(size=residuals.shape[1])), strict=True
        ):
            unit = direction / (np.linalg.norm(direction) or 1)
            shift[held] = -np.outer(scaler.transform(residuals[held]) @ unit, unit) * scaler.scale_

    def shifted(name: str, control: str | None = None) -> Intervention:
        return Intervention(
            name, Edit(layer, lambda own, places: own + torch.from_numpy(shifts[name][places])), control
        )

    return [shifted("probe direction", control="random direction"), shifted("random direction")]


def run_grid(
    tracer: Tracer, readings: CachedActivations, interventions: Sequence[Intervention], journal: Journal = NO_JOURNAL
) -> list[Outcome]:
    """Run every intervention through the model. The first row is the model left alone."""
    logits = tracer.edit_many(readings.items, "vt", [each.edit for each in interventions], journal)
    right = are_right(readings.items, logits).T
    # In 16 bits a replayed token can round differently, so an item that is left alone keeps its own answer.
    right_after = {
        (each.name, each.edit.layer): row if each.applied is None else np.where(each.applied, row, readings.right)
        for each, row in zip(interventions, right, strict=True)
    }
    distracted, robust = readings.distracted, readings.robust

    def rates(right: np.ndarray) -> tuple[Rate, Rate, Rate, Rate]:
        left = Rate.of(~right[distracted | robust])
        return Rate.of(right[distracted]), Rate.of(~right[robust]), left, Rate.of(right[readings.is_text])

    count = len(readings.items)
    grid = [Outcome("no edit", None, Rate.from_counts(0, count), *rates(readings.right))]
    for name, edit, control, applied in interventions:
        own, p_value = right_after[name, edit.layer], None
        if control and (control, edit.layer) in right_after and distracted.any():
            pairs = zip(right_after[control, edit.layer][distracted].tolist(), own[distracted].tolist(), strict=True)
            p_value = Paired.of(pairs).p_value
        share = Rate.from_counts(count, count) if applied is None else Rate.of(applied)
        grid.append(Outcome(name, edit.layer, share, *rates(own), control, p_value))
    return grid


def fit_classifier(residuals: np.ndarray, distracted: np.ndarray) -> Pipeline:
    probe = LogisticRegression(C=PROBE_C, class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), probe).fit(residuals, distracted)
