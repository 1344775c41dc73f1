"""Makes a head lean less on what hardly varies among photos.

Such directions of the tokens fit the training pictures, and mislead on other kinds. A light ridge
regression of the head's own scores has them and a heavy one lacks them, so a share of the
difference takes them out. It goes into the head's shortcut.
"""

import numpy as np
import torch
from builtin.teacher import Fitted, ridge_weights
from sightly.training.loop import apply
from sightly.training.starting import with_shortcut

from sightly.models.manifest import Manifest
from sightly.network.head import Head
from sightly.training.processes import Processes
from sightly.training.tokens import TokenCache

LIGHT, HEAVY = 3.0, 60.0
SHARE = 0.3  # more agrees better with people on paintings, and worse with `default` on photos


def tempered(head: Head, manifest: Manifest, tokens: TokenCache, processes: Processes) -> Head:
    head, own = with_shortcut(head, manifest.encoder, manifest.outputs), head.logits.in_features
    rows, bins = np.arange(len(tokens.paths)), np.array(manifest.outputs[0].bins)

    def read(layers: list[torch.Tensor]) -> list[torch.Tensor]:
        features, _ = head.features(layers)
        return [features[:, own:], head.distributions(features)[0]]

    means, shares = apply(read, tokens, rows, processes)
    scores, scale = shares @ bins, means.std(0) * manifest.encoder.width**0.5 * 2**0.5
    light, heavy = (
        ridge_weights(means / scale, [Fitted(rows, scores)], penalty) for penalty in (LIGHT, HEAVY)
    )
    # Adding t times its bin to each logit moves the mean by t times the variance.
    variance = np.mean(shares @ bins**2 - scores**2)
    tilt = np.outer(bins - bins.mean(), SHARE * (heavy - light) / scale / variance)
    with torch.no_grad():
        head.logits.weight[: len(bins), own:] = torch.from_numpy(tilt)
        head.logits.bias[: len(bins)] -= torch.from_numpy(tilt @ means.mean(0)).float()
    return head
