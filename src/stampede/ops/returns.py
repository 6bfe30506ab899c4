"""Returns and advantages. Every array is [time, ...], and index t is the step from s_t to s_{t+1}.

`discounts` is 0 after termination. `ended` also marks truncation, where `next_values` must hold the
value of the final observation. Recursions stop at both.
"""

import numpy as np


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, ended: np.ndarray, next_values: np.ndarray, trace: float
) -> np.ndarray:
    """G_t = r_t + d_t·(λ·G_{t+1} + (1−λ)·V(s_{t+1})), with G_n = V(s_n).

    λ = 1 is the n-step return and λ = 0 the one-step target. G − V is GAE (Schulman et al. 2016);
    with V = max Q it is Peng's Q(λ).
    """
    traces = np.where(ended, 0.0, trace)
    traces[-1] = 0
    returns = rewards + discounts * (1 - traces) * next_values
    carried = discounts * traces
    for t in reversed(range(len(rewards) - 1)):
        returns[t] += carried[t] * returns[t + 1]
    return returns


def vtrace(
    rewards: np.ndarray,
    discounts: np.ndarray,
    ended: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    ratios: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Value targets v and advantages A of Espeholt et al. (2018), with ρ = min(1, π/μ):

    A_t = ρ_t·(r_t + d_t·v_{t+1} − V(s_t))        v_t = V(s_t) + A_t
    """
    rho = np.minimum(ratios, 1.0)
    advantages = rho * (rewards + discounts * next_values - values)
    carried = rho * discounts * ~ended
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += carried[t] * advantages[t + 1]
    return values + advantages, advantages
