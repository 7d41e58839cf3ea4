"""Finds how often each feature fires on the collected rows, and the tokens and image patches where it fires most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.sae.origins import IS_MEDIA, ITEMS, POSITIONS, Box, PromptOrigin, has_origins, read_origin
from mogr.sae.shards import GROUPS, Activations, layer_name, open_shard
from mogr.sae.sparse import reconstruct

EXAMPLES = 4
"""A feature has up to this many examples on text tokens, and as many on image tokens."""
TOKENS_AROUND, TOKENS_BEFORE_LAST = 14, 80
"""How much of its prompt an example shows: to either side of its token, or before it if only the last was collected."""
MOST_PATCHES, MOST_CHARACTERS = 24, 40
CHUNK_ROWS = 4096


class FeatureExample(NamedTuple):
    """A place where a feature fires strongly."""

    uid: str
    activation: float
    on_image: bool
    tokens: list[tuple[str | None, float]]
    """The tokens around the place, each with the feature's activation on it. None stands for an image."""
    thumbnail: bytes | None
    patches: list[tuple[Box, float]]
    """The thumbnail's patches on which the feature fires most, each with its activation."""


class FeatureScan:
    """One pass of an SAE over all of a layer's rows, in memory that does not grow with their number.

    Args:
        sae: The SAE.
        activations: The collected rows.
        layer: The layer that the SAE reads.
    """

    def __init__(self, sae: TopKSAE, activations: Activations, layer: int) -> None:
        self.sae, self.activations, self.name = sae, activations, layer_name(layer)
        self.rows = sum(activations.shard_rows)
        self.fired = np.zeros((sae.cfg.d_sae, 2), np.int64)
        """For each feature, the number of text tokens and of image tokens that it fires on."""
        self.largest = np.zeros(sae.cfg.d_sae, np.float32)
        self.has_origins = True
        """Whether every shard says where its rows came from. Only those that do give examples."""
        # A slot is a feature on one kind of token. It keeps its strongest rows, no two of which are on one image.
        self._strongest: pd.DataFrame | None = None
        self._floors = np.zeros(2 * sae.cfg.d_sae, np.float32)
        for number in range(len(activations.paths)):
            self._scan(number)

    @property
    def density(self) -> np.ndarray:
        """For each feature, the share of the rows on which it fires."""
        return self.fired.sum(1) / self.rows

    def examples(self, features: Sequence[int]) -> dict[int, list[FeatureExample]]:
        """Return each feature's examples, strongest first."""
        found: dict[int, list[FeatureExample]] = {feature: [] for feature in features}
        if self._strongest is None:
            return found
        wanted = self._strongest[(self._strongest["slot"] // 2).isin(features)]
        for _, own in wanted.groupby(["shard", "item"]):
            number, item = int(own["shard"].iloc[0]), int(own["item"].iloc[0])
            with open_shard(self.activations.paths[number]) as shard:
                rows, origin = shard.get_tensor(ITEMS) == item, read_origin(shard, item)
                positions = shard.get_tensor(POSITIONS)[rows].tolist()
                values, top = self._encoded(shard.get_tensor(self.name)[rows])
            for slot, position in zip(own["slot"].tolist(), own["position"].tolist(), strict=True):
                firing = dict(zip(positions, (values * (top == slot // 2)).sum(1).tolist(), strict=True))
                found[slot // 2].append(_example(origin, firing, position))
        return {feature: sorted(own, key=lambda example: -example.activation) for feature, own in found.items()}

    def _scan(self, number: int) -> None:
        with open_shard(self.activations.paths[number]) as shard:
            residuals, known = shard.get_tensor(self.name), has_origins(shard)
            self.has_origins &= known
            is_media = shard.get_tensor(IS_MEDIA).numpy() if known else np.zeros(len(residuals), bool)
            for start in range(0, len(residuals), CHUNK_ROWS):
                values, features = self._encoded(residuals[start : start + CHUNK_ROWS])
                fires = values > 0
                rows, values, features = start + fires.nonzero()[0], values[fires], features[fires]
                slots = 2 * features + is_media[rows]
                self.fired += np.bincount(slots, minlength=self.fired.size).reshape(-1, 2)
                np.maximum.at(self.largest, features, values)
                if known and (strong := values > self._floors[slots]).any():
                    names = {"group": GROUPS, "item": ITEMS, "position": POSITIONS}
                    places = {column: shard.get_tensor(name).numpy()[rows[strong]] for column, name in names.items()}
                    self._keep(pd.DataFrame({"slot": slots[strong], "value": values[strong], "shard": number} | places))

    def _keep(self, candidates: pd.DataFrame) -> None:
        ranked = pd.concat([self._strongest, candidates]).sort_values("value", ascending=False, kind="stable")
        self._strongest = ranked.drop_duplicates(["slot", "group"]).groupby("slot").head(EXAMPLES)
        weakest = self._strongest.groupby("slot").nth(EXAMPLES - 1)
        self._floors[weakest["slot"].to_numpy()] = weakest["value"].to_numpy()

    @torch.no_grad()
    def _encoded(self, residuals: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's top activations and their features, both with shape [rows, k]."""
        _, values, top = reconstruct(self.sae, residuals.to(self.sae.W_dec))
        return values.cpu().numpy(), top.features.cpu().numpy()


def _example(origin: PromptOrigin, firing: dict[int, float], peak: int) -> FeatureExample:
    """Return the example at position `peak`, given the feature's activation at the prompt's stored positions."""
    if peak not in origin.text:
        image = origin.patches[peak][0] if peak in origin.patches else 0
        patches = [(box, firing[at]) for at, (index, box) in origin.patches.items() if index == image and firing[at]]
        strongest = sorted(patches, key=lambda patch: -patch[1])[:MOST_PATCHES]
        return FeatureExample(origin.uid, firing[peak], True, [], origin.thumbnails[image], strongest)

    only_last, positions = len(firing) == 1, list(origin.text)
    index = positions.index(peak)
    shown = positions[max(0, index - (TOKENS_BEFORE_LAST if only_last else TOKENS_AROUND)) : index + TOKENS_AROUND + 1]
    tokens: list[tuple[str | None, float]] = []
    for position in shown:
        if tokens and position - 1 not in origin.text:
            tokens.append((None, 0))
        tokens.append((origin.text[position][:MOST_CHARACTERS], firing.get(position, 0)))
    picture = origin.thumbnails[0] if only_last and origin.thumbnails else None
    return FeatureExample(origin.uid, firing[peak], False, tokens, picture, [])
