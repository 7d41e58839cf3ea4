"""The page of an SAE's features. Its examples come from the user's data, so it can also be written without them."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import PIL.Image
import torch

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.residuals import ResidualStream
from mogr.paths import atomic_write, write_json
from mogr.report.page import data_uri, evenly_spaced
from mogr.report.publishing import without_paths
from mogr.sae.config import PAGE_FEATURES
from mogr.sae.examples import MOST_CHARACTERS, FeatureExample, FeatureScan
from mogr.sae.shards import Activations
from mogr.sae.stored import StoredSae

FEATURE_PAGE, FEATURE_LIST = "features.html", "features.json"
PROMOTED_TOKENS = 10


@dataclass(frozen=True)
class FeatureSummary:
    """What a page says of one feature, apart from its examples. It holds nothing of the data but counts."""

    number: int
    density: float
    """The share of the collected rows on which it fires."""
    largest: float
    """Its largest activation."""
    on_images: float | None
    """The share of those rows that are image tokens. It is None if the rows do not say, or if there are none."""
    promoted: list[str]
    """The tokens whose logits its direction raises most, by the logit lens. There are none without the model."""


@dataclass(frozen=True)
class FeatureList:
    """The features on one page, as `features.json` holds them."""

    sae_hash: str
    """The digest of the weights that the features belong to."""
    model: str
    layer: int
    rows: int
    """The number of collected rows."""
    total: int
    """The number of the SAE's features."""
    alive: int
    """The number of them that fire on any row."""
    features: list[FeatureSummary]

    @classmethod
    def read(cls, folder: Path) -> "FeatureList | None":
        """Return the list in a folder, or None if it has none."""
        if not (path := folder / FEATURE_LIST).is_file():
            return None
        try:
            fields = json.loads(path.read_bytes())
            return cls(**fields | {"features": [FeatureSummary(**feature) for feature in fields["features"]]})
        except (ValueError, LookupError, TypeError) as error:
            raise MogrError(f"{path} is damaged ({error}): make it again with `mogr sae features`") from None


class _Picture(NamedTuple):
    number: int
    uri: str
    size: tuple[int, int]


def describe_features(
    stored: StoredSae, activations: Activations, backbone: Backbone | None, features: Sequence[int] | None = None
) -> tuple[FeatureList, dict[int, list[FeatureExample]], list[str]]:
    """Run an SAE over the collected rows, and return its list of features, their examples and any notes.

    Args:
        stored: The SAE.
        activations: The rows, which must include its layer.
        backbone: The model, for the tokens that the features promote, or None.
        features: The features to describe. By default they are a sample from the densest to the rarest.
    """
    scan = FeatureScan(stored.sae, activations, stored.layer)
    density, alive = scan.density, int(np.count_nonzero(scan.density))
    numbers = list(features or evenly_spaced(np.argsort(-density, kind="stable")[:alive].tolist(), PAGE_FEATURES))
    promoted = promoted_tokens(backbone, stored.sae.W_dec[numbers]) if backbone else [[] for _ in numbers]
    summaries = []
    for number, tokens in zip(numbers, promoted, strict=True):
        on_text, on_images = scan.fired[number].tolist()
        share = on_images / (on_text + on_images) if scan.has_origins and density[number] else None
        summaries.append(FeatureSummary(number, float(density[number]), float(scan.largest[number]), share, tokens))
    model = activations.metadata.get("model_name", "an unnamed model")
    listed = FeatureList(stored.digest, model, stored.layer, scan.rows, len(density), alive, summaries)
    note = (
        "Some or all of these activations were collected before mogr kept each row's token, so those rows give no "
        "examples. Collect them again to see where the features fire."
    )
    return listed, scan.examples(numbers), [] if scan.has_origins else [note]


@torch.no_grad()
def promoted_tokens(backbone: Backbone, directions: torch.Tensor) -> list[list[str]]:
    """Return the tokens whose logits rise most under each of the directions, [features, d], by the logit lens."""
    norm, tokenizer = ResidualStream(backbone).norm, backbone.template.tokenizer
    directions = directions.to(backbone.device, backbone.model.dtype)
    # The logits of a zero residual are the biases, which no feature causes.
    logits = backbone.head(norm(torch.cat([directions.new_zeros(1, backbone.width), directions]))).float()
    best = (logits[1:] - logits[0])[:, : len(tokenizer)].topk(PROMOTED_TOKENS).indices.tolist()
    return [[tokenizer.decode([token])[:MOST_CHARACTERS] for token in own] for own in best]


def write_page(
    folder: Path,
    listed: FeatureList,
    examples: Mapping[int, Sequence[FeatureExample]] | None,
    notes: Sequence[str] = (),
) -> None:
    """Write `features.html`, which needs no other file, and `features.json`, which never holds the examples.

    Args:
        folder: The folder to write them into.
        listed: The features.
        examples: Each feature's examples. With None, the page shows nothing of the data, and says so.
        notes: Sentences for the top of the page.
    """
    pictures: dict[bytes, _Picture] = {}
    for content in (example.thumbnail for own in (examples or {}).values() for example in own):
        if content and content not in pictures:
            with PIL.Image.open(io.BytesIO(content)) as picture:
                pictures[content] = _Picture(len(pictures), data_uri("image/jpeg", content), picture.size)
    loader = jinja2.PackageLoader("mogr.sae", "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"visible": _visible, "without_paths": without_paths}
    page = templates.get_template("features.html.jinja").render(
        vars(listed), examples=examples, pictures=pictures, notes=notes
    )
    with atomic_write(folder / FEATURE_PAGE) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    write_json(folder / FEATURE_LIST, asdict(listed))


def _visible(token: str) -> str:
    """A token may be a line break or a control character, which would not show or would reorder its neighbours."""
    return "".join("↵" if each == "\n" else each if each.isprintable() else "·" for each in token)
