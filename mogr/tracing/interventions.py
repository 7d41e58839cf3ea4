"""Edits that might undo distraction, each with its control. None is fitted on the items that it edits."""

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
"""The inverse strength of the logistic regression's L2 penalty."""


class Intervention(NamedTuple):
    """A named edit of the last token's residual at one layer."""

    name: str
    edit: Edit
    control: str | None = None
    """The name of its control, at the same layer."""
    applied: np.ndarray | None = None
    """A mask of the items that it changes, or None if it changes them all."""


class EditedAnswers(NamedTuple):
    """Which items the model answers correctly after one edit. The other fields are those of `Intervention`."""

    name: str
    layer: int
    right: np.ndarray
    control: str | None = None
    applied: np.ndarray | None = None


@dataclass(frozen=True)
class Outcome:
    """What one edit did at one layer. Every rate is under `vt`, on groups of items that the unedited model fixes."""

    edit: str
    layer: int | None
    applied: Rate
    """The share of the items that the edit changes."""
    recovery: Rate
    """The share of the distracted items that are right after the edit."""
    damage: Rate
    """The share of the robust items that are wrong after the edit."""
    v_distraction: Rate
    text_accuracy: Rate
    control: str | None = None
    p_value: float | None = None
    """The p-value of the exact McNemar test of the edit's recovery against its control's."""


def patches(cached: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
    """Return the edits that put an item's residual under `v` into its pass under `vt`, with their controls.

    They patch all items, only the distracted ones (the oracle), or those that a classifier picks (the gate).

    Args:
        cached: The unedited model's residuals and outcomes.
        layer: The layer to edit.
        rng: The generator that draws the controls.
    """
    source_activations = cached.v[layer]

    def patch(
        name: str, where: np.ndarray, source: np.ndarray | None = None, control: str | None = None
    ) -> Intervention:
        def function(own: Tensor, indices: list[int]) -> Tensor:
            given = source_activations[indices if source is None else source[indices]]
            return torch.where(torch.from_numpy(where[indices])[:, None], given, own)

        return Intervention(name, Edit(layer, function), control, where)

    everywhere = np.ones(len(source_activations), dtype=bool)
    found = [patch("patch all", everywhere, control="patch from another item")]
    if len(source_activations) > 1:
        found.append(patch("patch from another item", everywhere, other_items(cached.images, rng)))
    found.append(patch("patch by oracle", cached.distracted))
    if cached.folds:
        fires = gate(cached, layer)
        found.append(patch("patch by gate", fires, control="patch at random"))
        found.append(patch("patch at random", rng.permutation(fires)))
    return found


def other_items(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return for each item the index of a random other one, which is on another image unless there is only one."""
    groups = images if len(set(images)) > 1 else np.arange(len(images))
    others = rng.integers(len(groups), size=len(groups))
    while (same := groups[others] == groups).any():
        others[same] = rng.integers(len(groups), size=same.sum())
    return others


def gate(cached: CachedActivations, layer: int) -> np.ndarray:
    """Return for each item whether a classifier that saw neither it nor its image takes it for distracted."""
    residuals, fires = cached.vt[layer].numpy(), np.zeros_like(cached.distracted)
    for fitted, held in cached.folds:
        fires[held] = fit_classifier(residuals[fitted], cached.distracted[fitted]).predict(residuals[held])
    return fires


def directions(cached: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
    """Return the edit that projects out a linear probe's direction, and its control, which uses a random one.

    The probe tells distracted from robust items. The projection is made on standardised residuals.

    Args:
        cached: The unedited model's residuals and outcomes.
        layer: The layer to edit.
        rng: The generator that draws the controls.
    """
    if not cached.folds:
        return []
    residuals = cached.vt[layer].numpy()
    shifts = {"probe direction": np.zeros_like(residuals), "random direction": np.zeros_like(residuals)}
    for fitted, held in cached.folds:
        solved = fitted[(cached.distracted | cached.robust)[fitted]]
        scaler, probe = fit_classifier(residuals[solved], cached.distracted[solved])
        for shift, direction in zip(
            shifts.values(), (probe.coef_[0], rng.normal(size=residuals.shape[1])), strict=True
        ):
            unit = direction / (np.linalg.norm(direction) or 1)
            shift[held] = -np.outer(scaler.transform(residuals[held]) @ unit, unit) * scaler.scale_

    def shifted(name: str, control: str | None = None) -> Intervention:
        return Intervention(
            name, Edit(layer, lambda own, indices: own + torch.from_numpy(shifts[name][indices])), control
        )

    return [shifted("probe direction", control="random direction"), shifted("random direction")]


def run_grid(
    tracer: Tracer, cached: CachedActivations, interventions: Sequence[Intervention], journal: Journal = NO_JOURNAL
) -> list[Outcome]:
    """Run every intervention through the model, and return their outcomes after that of the unedited model.

    Args:
        tracer: The model's tracer.
        cached: The unedited model's residuals and outcomes.
        interventions: The edits and their controls.
        journal: Where finished work is kept for a rerun.
    """
    logits = tracer.edit_many(cached.items, "vt", [each.edit for each in interventions], journal)
    answers = [
        EditedAnswers(each.name, each.edit.layer, right, each.control, each.applied)
        for each, right in zip(interventions, are_right(cached.items, logits).T, strict=True)
    ]
    unedited = Outcome("no edit", None, Rate.from_counts(0, len(cached.items)), *_rates(cached, cached.right))
    return [unedited, *outcomes(cached, answers)]


def outcomes(cached: CachedActivations, answers: Sequence[EditedAnswers]) -> list[Outcome]:
    """Return what each edit repaired and broke, and its test against its control, which is among the same `answers`."""
    # In 16 bits a token that is run again can round differently, so an item that is left alone keeps its own answer.
    right_after = {
        (name, layer): right if applied is None else np.where(applied, right, cached.right)
        for name, layer, right, _, applied in answers
    }
    distracted, count, found = cached.distracted, len(cached.items), []
    for name, layer, _, control, applied in answers:
        own, p_value = right_after[name, layer], None
        if control and (control, layer) in right_after and distracted.any():
            pairs = zip(right_after[control, layer][distracted].tolist(), own[distracted].tolist(), strict=True)
            p_value = Paired.of(pairs).p_value
        share = Rate.from_counts(count, count) if applied is None else Rate.of(applied)
        found.append(Outcome(name, layer, share, *_rates(cached, own), control, p_value))
    return found


def _rates(cached: CachedActivations, right: np.ndarray) -> tuple[Rate, Rate, Rate, Rate]:
    """Return the recovery, the damage, the distraction that is left, and the accuracy on text items."""
    left = Rate.of(~right[cached.distracted | cached.robust])
    return Rate.of(right[cached.distracted]), Rate.of(~right[cached.robust]), left, Rate.of(right[cached.is_text])


def fit_classifier(residuals: np.ndarray, distracted: np.ndarray) -> Pipeline:
    """Return a logistic regression, with balanced class weights, that predicts distraction from a residual.

    Args:
        residuals: One residual for each item, with shape [items, d].
        distracted: Whether each item is distracted.
    """
    probe = LogisticRegression(C=PROBE_C, class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), probe).fit(residuals, distracted)
