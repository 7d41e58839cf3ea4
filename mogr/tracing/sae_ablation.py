"""What `--sae` adds to `mogr intervene`: rows in the grid, the SAE's fit, and the feature page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.report.page import Report, Section, Table
from mogr.sae.ablation import SIZES, Ablation, Latents
from mogr.sae.quality import measure_quality
from mogr.sae.report import feature_sections, fvu_text
from mogr.sae.results import SaeUse
from mogr.sae.stored import StoredSae, find_saes
from mogr.tracing.activations import CachedActivations
from mogr.tracing.interventions import Intervention
from mogr.tracing.tracer import Edit

LISTED_FEATURES = 20
POOR_FVU = 0.5


class SaeStudy:
    def __init__(self, place: str, backbone: Backbone, layers: Sequence[int] | None) -> None:
        """Refuses SAEs that are for another model, or for none of `layers`."""
        found = {stored.layer: stored for stored in map(StoredSae.read, find_saes(place))}
        for stored in found.values():
            stored.require_model(backbone)
        self.saes = {layer: stored for layer, stored in found.items() if not layers or layer in layers}
        if not self.saes:
            raise MogrError(f"the SAEs in {place} are for layers {list(found)}, and --layers asks for {layers}")
        self.uses: dict[int, SaeUse] = {}
        self.notes: list[str] = []
        if not all("model_fingerprint" in stored.metadata for stored in self.saes.values()):
            self.notes.append("The SAE does not record its model's weights, so only its width and layer were checked.")
        self._pages: list[Section] = []

    @property
    def digests(self) -> list[str]:
        return [stored.digest for stored in self.saes.values()]

    def examine(self, readings: CachedActivations, layer: int, rng: np.random.Generator) -> list[Intervention]:
        """Measure the layer's SAE on the vision items' `vt` prompts, and return its ablations with their controls."""
        if layer not in self.saes:
            self.notes.append(f"Layer {layer} has no SAE.")
            return []
        sae, residuals = self.saes[layer].sae, readings.vt[layer]
        codes = Latents(sae, residuals, readings.distracted, readings.robust)
        interventions, removed = [], {}
        for size in SIZES if readings.folds else ():
            names = f"ablate top {size} features", f"ablate {size} random features"
            ablations = codes.ablations(size, readings.folds, rng)
            for name, ablation, control in zip(names, ablations, (names[1], None), strict=True):
                interventions.append(Intervention(name, _edit(layer, ablation), control, ablation.removed > 0))
                removed[name] = float(ablation.removed[readings.distracted].mean())
        quality = measure_quality(sae, [residuals if readings.is_text.all() else residuals[~readings.is_text]])
        use = self.uses[layer] = SaeUse(quality.fvu, quality.rows, removed, codes.ranked(LISTED_FEATURES))
        self._pages += feature_sections(layer, use.features, codes, readings.items)
        if use.fvu and use.fvu > POOR_FVU:
            self.notes.append(
                f"The SAE of layer {layer} has an FVU of {use.fvu:.2f} on these prompts, so its ablation says little. "
                "Train one on more prompts and positions like these."
            )
        return interventions

    def table(self) -> Table:
        rows = [
            [layer, fvu_text(use.fvu), f"{use.prompts:,}", ", ".join(f"{mean:.1f}" for mean in use.removed.values())]
            for layer, use in self.uses.items()
        ]
        note = (
            "The last column is a mean over distracted items, for each ablation and control in the grid's order. "
            "A control removes as many firing features from each item as its ablation does."
        )
        return Table("The SAEs on these prompts", ["layer", "FVU", "prompts", "firing features removed"], rows, note)

    def write_page(self, path: Path, metadata: dict[str, str]) -> None:
        notes = ["These are ranked on all the items. The ablation ranks them anew for each fold, without its items."]
        if not any(use.features for use in self.uses.values()):
            notes = ["No feature fires more on distracted items than on robust ones."]
        Report("Features that fire on distracted items", self._pages, notes, metadata).write(path)


def _edit(layer: int, ablation: Ablation) -> Edit:
    return Edit(layer, lambda own, places: own + ablation.shift[places])
