"""The auxiliary loss, which revives an SAE's dead features."""

import torch
from sae_lens import TopKSAE
from torch import Tensor
from torch.nn.functional import mse_loss


def auxiliary_loss(sae: TopKSAE, x: Tensor, error: Tensor, dead: Tensor) -> Tensor:
    """Return how badly the most active dead features explain the SAE's error (Gao et al. 2024, appendix A.2).

    It uses half as many features as a row has dimensions. It applies no ReLU, which would leave a feature dead for good
    if its score is always negative. It is 0 when no feature is dead.

    Args:
        sae: The SAE that is being trained.
        x: Its inputs, with shape [rows, d].
        error: The inputs minus their reconstruction, which already includes the decoder's bias.
        dead: A mask over the features, which is true for the dead ones.
    """
    # This makes the CPU wait for the GPU once, which costs far less than scoring the live features too.
    features = dead.nonzero()[:, 0]
    if not len(features):
        return x.new_zeros(())
    usual = max(1, x.shape[1] // 2)
    k = min(usual, len(features))
    scores = (x - sae.b_dec) @ sae.W_enc.T[features].T + sae.b_enc[features]
    values, chosen = scores.topk(k, sorted=False)
    latents = torch.zeros_like(scores).scatter(1, chosen, values)
    return k / usual * mse_loss(latents @ sae.W_dec[features], error)
