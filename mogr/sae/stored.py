"""Reads and writes SAEs as SAELens's folders, and reads the `sae.pt` files of the MoGround authors."""

import json
import pickle
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from sae_lens import SAE, TopKSAE, TopKSAEConfig
from sae_lens.constants import SAE_CFG_FILENAME as CONFIG
from sae_lens.constants import SAE_WEIGHTS_FILENAME as WEIGHTS
from sae_lens.constants import SPARSITY_FILENAME as SPARSITY
from sae_lens.saes.sae import SAEMetadata
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.paths import atomic_write, file_digest, write_json
from mogr.sae.results import SaeMetrics

FORMAT_VERSION = 1
METRICS, MOGROUND = "metrics.json", "sae.pt"
LOG_DENSITY_FLOOR = -10


def write_sae(sae: TopKSAE, folder: Path, density: Tensor, **metadata: Any) -> None:
    """Write an SAE in SAELens's layout.

    SAELens's own `save_model` refuses a transposed encoder, and would record the device that it was trained on.

    Args:
        sae: The SAE.
        folder: The folder to write.
        density: For each feature, the share of rows on which it fires.
        **metadata: What `cfg.json` records about the SAE, such as its `hook_layer`.
    """
    sae.cfg.metadata = SAEMetadata(**metadata, mogr_format_version=FORMAT_VERSION)
    weights = {name: tensor.cpu().contiguous() for name, tensor in sae.state_dict().items()}
    for name, tensors in ((WEIGHTS, weights), (SPARSITY, {"sparsity": density.log10().clamp(min=LOG_DENSITY_FLOOR)})):
        with atomic_write(folder / name) as scratch:
            save_file(tensors, scratch)
    write_json(folder / CONFIG, sae.cfg.to_dict() | {"device": "cpu"})


def read_metrics(folder: Path) -> SaeMetrics:
    """Return the held-out metrics that `mogr sae train` wrote into an SAE's folder."""
    try:
        return SaeMetrics(**json.loads((folder / METRICS).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise MogrError(f"{folder} lacks a usable {METRICS}, which `mogr sae train` writes") from None


def find_saes(source: str | Path) -> list[Path]:
    """Return the folders of the SAEs in `source`, which is one SAE's folder or a folder of `layerN` folders."""
    path = Path(source).expanduser()
    candidates = [path.parent if path.name == MOGROUND else path]
    candidates += sorted(path.glob("layer*"), key=lambda folder: (len(folder.name), folder.name))
    if found := [folder for folder in candidates if (folder / CONFIG).is_file() or (folder / MOGROUND).is_file()]:
        return found
    raise MogrError(f"{source} holds no SAE: neither it nor a layerN folder in it has a {CONFIG} or {MOGROUND}")


@dataclass(frozen=True)
class StoredSae:
    """An SAE that has been loaded and checked, with the file that its weights came from."""

    sae: TopKSAE
    """Its metadata has `hook_layer`, the block whose output it reads."""
    weights: Path

    @classmethod
    def read(cls, folder: Path) -> "StoredSae":
        """Load the SAE in a folder, and raise a `MogrError` if it is damaged or not a plain Top-K SAE."""
        try:
            if (folder / CONFIG).is_file():
                stored = cls(SAE.load_from_disk(folder, dtype="float32"), folder / WEIGHTS)
            else:
                stored = cls(_read_moground(folder / MOGROUND), folder / MOGROUND)
            stored._check()
        except pickle.UnpicklingError:
            raise MogrError(f"{folder / MOGROUND} is corrupt, or holds objects that are unsafe to load") from None
        except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
            raise MogrError(f"cannot load the SAE in {folder}: {' '.join(str(error).split()):.300}") from error
        return stored

    @property
    def metadata(self) -> dict[str, Any]:
        """What the SAE records about its model, its data and its training."""
        return self.sae.cfg.metadata.to_dict()

    @property
    def layer(self) -> int:
        """The layer whose output the SAE reads."""
        return self.metadata["hook_layer"]

    @property
    def digest(self) -> str:
        """The SHA-256 digest of the weights' file."""
        return file_digest(self.weights)

    def require_model(self, backbone: Backbone) -> None:
        """Raise a `MogrError` if the SAE is for another model.

        An SAE that does not record its model's weights can only be checked against the model's width and depth.
        """
        trained_on, depth = self.metadata.get("model_name"), len(backbone.decoder.layers)
        if self.sae.cfg.d_in != backbone.width:
            cause = f"it reads {self.sae.cfg.d_in} dimensions, and the model has {backbone.width}"
        elif self.layer >= depth:
            cause = f"it reads layer {self.layer}, and the model's last is {depth - 1}"
        elif self.metadata.get("model_fingerprint", backbone.fingerprint) != backbone.fingerprint:
            cause = f"it was trained on other weights, those of {trained_on}"
        else:
            return
        raise MogrError(f"the SAE in {self.weights.parent} is not for {backbone.name}: {cause}")

    def require_feature(self, feature: int) -> None:
        """Raise a `MogrError` unless the SAE has a feature with this number."""
        if not isinstance(feature, Integral) or not 0 <= feature < self.sae.cfg.d_sae:
            last = self.sae.cfg.d_sae - 1
            raise MogrError(f"the SAE in {self.weights.parent} has features 0 to {last}, and not {feature!r}")

    def _check(self) -> None:
        config, folder = self.sae.cfg, self.weights.parent
        if type(self.sae) is not TopKSAE or config.rescale_acts_by_decoder_norm or not config.apply_b_dec_to_input:
            raise ValueError("it is not a plain Top-K SAE")
        if config.normalize_activations != "none" or not 1 <= config.k <= config.d_sae:
            raise ValueError("it rescales its inputs, or its k is out of range")
        if not all(weights.isfinite().all() for weights in self.sae.parameters()):
            raise ValueError("its weights are not finite")
        if not isinstance(self.metadata.get("hook_layer"), int) or self.layer < 0:
            raise ValueError("its metadata has no hook_layer, the block whose output it reads")
        if self.metadata.get("mogr_format_version", 0) > FORMAT_VERSION:
            raise ValueError("it was written by a newer mogr")
        named = folder.name.removeprefix("layer")
        if folder.name.startswith("layer") and named.isdecimal() and int(named) != self.layer:
            raise ValueError(f"it was trained on layer {self.layer}, not layer {named}")


def _read_moground(path: Path) -> TopKSAE:
    saved = torch.load(path, map_location="cpu", weights_only=True)
    metadata = SAEMetadata(hook_layer=saved["layer"], prompt="caption", positions="last")
    features, width = saved["state_dict"]["W_dec"].shape
    sae = TopKSAE(TopKSAEConfig(d_in=width, d_sae=features, k=saved["k"], metadata=metadata))
    sae.load_state_dict(saved["state_dict"])
    return sae
