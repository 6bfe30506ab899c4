"""Loss terms, one value for each sample. Targets and advantages carry no gradient."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from stampede.ops.shapes import same_shape
from stampede.util.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


def chosen(scores: Tensor, actions: Tensor) -> Tensor:
    """scores[..., action]."""
    if scores.shape[:-1] != actions.shape:  # `gather` would take too few actions without a word
        same_shape(scores=scores[..., 0], actions=actions)
    return scores.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def policy_terms(logits: Tensor, actions: Tensor, floor: float = 0.0, offset: float = 0.0) -> tuple[Tensor, Tensor]:
    """log π(a|s) and the entropy. Logarithms take max(π, floor) + offset, as GA3C's do under lag."""
    logs = logits.log_softmax(-1)
    probabilities = logs.exp()
    if floor:
        logs = logs.clamp(min=math.log(floor))
    if offset:
        logs = (logs.exp() + offset).log()
    return chosen(logs, actions), -(probabilities * logs).sum(-1)


def squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    same_shape(predictions=predictions, targets=targets)
    return torch.nn.functional.mse_loss(predictions, targets, reduction="none")


def huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """½δ² up to |δ| = 1, and |δ| − ½ beyond."""
    same_shape(predictions=predictions, targets=targets)
    return torch.nn.functional.huber_loss(predictions, targets, reduction="none")


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """−min(w·A, clamp(w, 1−clip, 1+clip)·A) (Schulman et al. 2017)."""
    same_shape(ratios=ratios, advantages=advantages)
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_error(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    """The larger squared error of V, and of V clamped to V_old ± clip."""
    same_shape(values=values, old_values=old_values)
    clamped = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum(squared_error(values, returns), squared_error(clamped, returns))


def self_imitation(
    log_probabilities: Tensor, entropies: Tensor, values: Tensor, returns: Tensor, b: float, e: float, cap: float
) -> Tensor:
    """−sg(A⁺)·log π + ½·b·(A⁺)² − e·H·[A⁺ > 0], with A⁺ = max(G − V, 0) (Oh et al. 2018).

    Beyond `cap`, A⁺ counts as `cap` and the value term is linear.
    """
    same_shape(log_probabilities=log_probabilities, entropies=entropies, values=values, returns=returns)
    gains = (returns - values).relu()
    capped = gains.detach().clamp(max=cap)
    return -capped * log_probabilities + b * capped * (gains - capped / 2) - e * entropies * (capped > 0)


def quantile_huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """Σ_i mean_j |τ_i − [δ_ij < 0]|·huber(δ_ij), with δ_ij = y_j − θ_i and τ_i = (i + ½)/N (Dabney et al. 2018).

    Both are [batch, quantile].
    """
    same_shape(predictions=predictions[:, 0], targets=targets[:, 0])
    count = predictions.shape[1]
    thetas, ys = torch.broadcast_tensors(predictions[:, :, None], targets[:, None])
    levels = (torch.arange(count, device=predictions.device)[:, None] + 0.5) / count
    return ((levels - (ys < thetas).float()).abs() * huber(thetas, ys)).mean(2).sum(1)


def large_margin(q: Tensor, actions: Tensor, margin: float, temperature: float = 0.0) -> Tensor:
    """max_a [Q(a) + margin·(a ≠ a_E)] − Q(a_E), for each row's recorded action a_E. With τ, max is τ·ln Σ exp(·/τ)."""
    raised = q + margin * (1 - torch.nn.functional.one_hot(actions, q.shape[1]))
    highest = temperature * (raised / temperature).logsumexp(1) if temperature else raised.max(1).values
    return highest - chosen(q, actions)
