"""What `--sae` adds to `mogr intervene`: feature ablations, each SAE's FVU, and the page of features."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.scoring import map_windows, windows
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import Query
from mogr.progress import progress_bar
from mogr.report.cells import Cell, Number
from mogr.report.page import Report, Section, Table
from mogr.runs.journal import Journal
from mogr.sae.ablation import SIZES, Ablation, Latents, peak_activations
from mogr.sae.editing import batch_indices, edited_states, opening_length, require_span, span_positions
from mogr.sae.quality import QualityMeter
from mogr.sae.report import caption_feature_table, feature_sections
from mogr.sae.results import SaeUse
from mogr.sae.stored import StoredSae, find_saes
from mogr.tracing.activations import CachedActivations, are_right
from mogr.tracing.interventions import EditedAnswers, Outcome, outcomes
from mogr.tracing.tracer import Edit, Tracer

LISTED_FEATURES = 20
POOR_FVU = 0.5


class _Ranking(NamedTuple):
    """One way to choose features, with the names of its ablations and of their controls."""

    by_caption: bool
    edit: str
    control: str


RANKINGS = (
    _Ranking(False, "ablate top {} features", "ablate {} random features"),
    _Ranking(True, "ablate top {} caption features", "control for {} caption features"),
)


class SaeAblations:
    """Makes the feature ablations of some SAEs, and keeps what is found for the report.

    Args:
        source: A folder of SAEs, or one SAE's folder.
        backbone: The model. An SAE that is for another model is refused.
        layers: The layers to use, at least one of which must have an SAE. With None, all the SAEs are used.
        span: The tokens at which the features are ablated.
    """

    def __init__(self, source: str, backbone: Backbone, layers: Sequence[int] | None, span: str = "last") -> None:
        require_span(span)
        found = {stored.layer: stored for stored in map(StoredSae.read, find_saes(source))}
        for stored in found.values():
            stored.require_model(backbone)
        self.saes = {layer: stored for layer, stored in found.items() if not layers or layer in layers}
        if not self.saes:
            raise MogrError(f"the SAEs in {source} are for layers {list(found)}, and --layers asks for {layers}")
        for stored in self.saes.values():
            if span != "last" and stored.metadata.get("positions") == "last":
                raise MogrError(
                    f"the SAE in {stored.weights.parent} was trained on last tokens only, so its features mean nothing "
                    f"at the span {span!r}: train one on activations that were collected with --positions all"
                )
            stored.sae.to(backbone.device)
        self.backbone, self.span, self.opening = backbone, span, opening_length(backbone)
        # No prompt has a caption's tokens without the caption, so there is nothing to compare those with.
        self.rankings = RANKINGS[:1] if span == "caption" else RANKINGS
        self.uses: dict[int, SaeUse] = {}
        self.notes: list[str] = []
        if not all("model_fingerprint" in stored.metadata for stored in self.saes.values()):
            self.notes.append("The SAE does not record its model's weights, so only its width and layer were checked.")
        self._pages: list[Section] = []

    @property
    def provenance(self) -> dict[str, Any]:
        """What identifies these ablations in `run.json`."""
        ablations = [name for ranking in self.rankings for size in SIZES for name in self._names(ranking, size)]
        return {"sae_hash": [stored.digest for stored in self.saes.values()], "ablations": ablations}

    def run(
        self, tracer: Tracer, cached: CachedActivations, layers: Sequence[int], seed: int, journal: Journal
    ) -> list[Outcome]:
        """Run each layer's ablations and their controls through the model, and return their outcomes.

        Args:
            tracer: The model's tracer.
            cached: The unedited model's residuals and outcomes.
            layers: The layers to edit. One without an SAE gets a note.
            seed: Seeds the controls.
            journal: Where finished work is kept for a rerun.
        """
        self.notes += [f"Layer {layer} has no SAE." for layer in layers if layer not in self.saes]
        found = []
        for layer in (layer for layer in layers if layer in self.saes):
            latents = self._examine(tracer, cached, layer)
            if not cached.folds:
                continue
            names = [self._names(ranking, size) for ranking in self.rankings for size in SIZES]
            chosen = [
                latents.chosen(size, cached.folds, by_caption=each.by_caption)
                for each in self.rankings
                for size in SIZES
            ]
            ablations = [Ablation(self.saes[layer].sae, own, [seed, layer]) for own in chosen]
            logits = self.edited_logits(tracer, cached.items, layer, ablations, journal / str(layer))
            right = are_right(cached.items, logits)
            answers = []
            for number, ((name, control), own) in enumerate(zip(names, chosen, strict=True)):
                removed = latents.firing(own)
                self.uses[layer].removed.update(
                    dict.fromkeys((name, control), float(removed[cached.distracted].mean()))
                )
                answers.append(EditedAnswers(name, layer, right[:, 2 * number], control, removed > 0))
                answers.append(EditedAnswers(control, layer, right[:, 2 * number + 1], None, removed > 0))
            found += outcomes(cached, answers)
        return found

    def edited_logits(
        self, tracer: Tracer, items: Sequence[Item], layer: int, ablations: Sequence[Ablation], journal: Journal
    ) -> Tensor:
        """Return the logits under `vt` after each ablation and then its control, with shape [items, edits, options]."""
        if self.span == "last":  # An edit of the last token costs one token, and not a whole pass.
            edits = [_last_token_edit(layer, ablation, part) for ablation in ablations for part in (0, 1)]
            return tracer.edit_many(items, "vt", edits, journal)

        backbone, count = self.backbone, max(len(item.options) for item in items)
        queries = [(item, "vt") for item in items]
        index_of = {id(query): index for index, query in enumerate(queries)}

        @torch.no_grad()
        def edit_batch(window: list[Query], batch: Batch) -> Tensor:
            positions = [span_positions(prompt, self.span, self.opening) for prompt in batch.prompts]
            where = batch_indices(batch, positions)
            owners = np.repeat([index_of[id(window[index])] for index in batch.indices], list(map(len, positions)))
            if len(owners):
                residuals = tracer.stream.read(batch, [layer], where)[:, 0]
                shifts = (shift for ablation in ablations for shift in ablation.shifts(residuals, owners))
                states = [edited_states(backbone, batch, layer, where, shift.add)[batch.last] for shift in shifts]
            else:
                states = [backbone.forward(batch)] * (2 * len(ablations))
            return backbone.letter_logits(torch.stack(states, dim=1), count).cpu()

        def edit_window(window: list[Query]) -> Tensor:
            return torch.stack(backbone.map_batches(partial(edit_batch, window), backbone.prompts(window), share=False))

        logits = torch.stack(map_windows(edit_window, queries, f"Ablating features at layer {layer}", journal))
        counts = torch.tensor([len(item.options) for item in items])
        return logits.masked_fill(torch.arange(count) >= counts[:, None, None], -torch.inf)

    def table(self) -> Table:
        """Return the table of each SAE's FVU, and of how many features its ablations removed."""
        rows: list[list[Cell]] = []
        for (layer, use), ranking in product(self.uses.items(), self.rankings):
            removed = (Number(use.removed.get(self._names(ranking, size)[0]), ".1f") for size in SIZES)
            ranked = "with the caption against without" if ranking.by_caption else "distracted against robust"
            rows.append([layer, use.span, Number(use.fvu, ".3f"), use.prompts, ranked, *removed])
        header = ["layer", "span", "FVU", "prompts", "ranking", *(f"removed, of the top {size}" for size in SIZES)]
        note = (
            "Only a feature that fires on an item can be removed from it. The last columns give how many were removed "
            "from a distracted item, on average. At every token, each control removes just as many, and changes the "
            "residual by just as much."
        )
        return Table("The SAEs on these prompts", header, rows, note)

    def write_page(self, path: Path, metadata: dict[str, str]) -> None:
        """Write the page of features to `path`. It shows `metadata` as the description of the run."""
        leading = [(layer, use.features[0]) for layer, use in self.uses.items() if use.features]
        finding, notes = "No feature fires more often on distracted items than on robust ones.", []
        if leading:
            layer, top = max(leading, key=lambda pair: pair[1].distracted - pair[1].robust)
            finding = (
                f"The largest gap is for feature {top.number} of layer {layer}, which fires on {top.distracted:.0%} of "
                f"the distracted items and {top.robust:.0%} of the robust ones."
            )
            notes = [
                "This page ranks the features on the same items that it shows, so the gaps look larger than they would "
                "on new items. The ablations in the main report choose each item's features without seeing that item."
            ]
        Report(
            "Features that fire on distracted items", self._pages, notes, metadata | {"Span": self.span}, finding
        ).write(path)

    def _examine(self, tracer: Tracer, cached: CachedActivations, layer: int) -> Latents:
        """Measure the layer's SAE on the span's tokens under `vt`, and find which features fire on each item."""
        sae = self.saes[layer].sae
        meter, prompts = QualityMeter(sae), 0
        peaks: dict[str, dict[int, Any]] = {"v": {}, "vt": {}}
        measured = cached.is_text if cached.is_text.all() else ~cached.is_text
        for condition, found in peaks.items():
            for index, residuals in self._residuals(tracer, cached, layer, condition):
                found[index] = peak_activations(sae, residuals)
                if condition == "vt" and measured[index] and len(residuals):
                    meter.update(residuals)
                    prompts += 1
        if not prompts:
            raise MogrError(f"none of the vision items' prompts has the span {self.span!r}")
        without_caption, with_caption = ([found[index] for index in sorted(found)] for found in peaks.values())
        latents = Latents(with_caption, without_caption, cached.distracted, cached.robust)

        fvu, features = meter.compute().fvu, latents.ranked(LISTED_FEATURES)
        by_caption = latents.ranked_by_caption(LISTED_FEATURES) if self.rankings[-1].by_caption else []
        self.uses[layer] = SaeUse(fvu, prompts, {}, features, by_caption, self.span)
        self._pages += feature_sections(layer, features, latents, cached.items)
        self._pages.append(caption_feature_table(layer, by_caption))
        if fvu and fvu > POOR_FVU:
            self.notes.append(
                f"The SAE of layer {layer} has an FVU of {fvu:.2f} on these prompts, so it reconstructs them "
                "poorly and ablating its features says little. Train one on more prompts like these."
            )
        return latents

    def _residuals(
        self, tracer: Tracer, cached: CachedActivations, layer: int, condition: str
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield each item's index with its residuals at the span, [tokens, d]. Only a few are in memory at once."""
        if self.span == "last":
            yield from enumerate((cached.v if condition == "v" else cached.vt)[layer][:, None])
            return
        queries = [(item, condition) for item in cached.items]
        with progress_bar(f"Finding features, {condition}", len(queries)) as advance:
            for window in windows(queries):
                prompts = self.backbone.prompts([queries[index] for index in window])
                found = tracer.stream.read_prompts(prompts, [layer], all_positions=True)
                for index, prompt, residuals in zip(window, prompts, found, strict=True):
                    yield index, residuals[span_positions(prompt, self.span, self.opening), 0]
                advance(len(window))

    def _names(self, ranking: _Ranking, size: int) -> tuple[str, str]:
        where = "" if self.span == "last" else f" ({self.span})"
        return ranking.edit.format(size) + where, ranking.control.format(size) + where


def _last_token_edit(layer: int, ablation: Ablation, part: int) -> Edit:
    return Edit(layer, lambda own, indices: own + ablation.shifts(own, indices)[part])
