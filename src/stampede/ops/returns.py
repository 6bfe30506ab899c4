"""Returns, advantages and reward transforms. Arrays are [time, ...], and index t is the step from s_t to s_{t+1}.

`discounts` is 0 after termination. `ended` also marks truncation, where `next_values` must hold the
value of the final observation. Recursions stop at both.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stampede.config.schedule import final_value
from stampede.config.schema import Returns
from stampede.ops.shapes import same_shape


def discounted_sums(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """x_t = terms_t + factors_t·x_{t+1}, with nothing after the last. Every return is one of these."""
    sums: Any = terms.tolist() if terms.ndim == 1 else terms.copy()  # single numbers are quicker in a list
    carried: Any = factors.tolist() if terms.ndim == 1 else factors
    for t in reversed(range(len(terms) - 1)):
        sums[t] += carried[t] * sums[t + 1]
    return np.asarray(sums)


def lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, ended: np.ndarray, next_values: np.ndarray, trace: float
) -> np.ndarray:
    """G_t = r_t + d_t·(λ·G_{t+1} + (1−λ)·V(s_{t+1})), with G_n = V(s_n).

    λ = 1 is the n-step return and λ = 0 the one-step target. G − V is GAE (Schulman et al. 2016);
    with V = max Q it is Peng's Q(λ).
    """
    same_shape(rewards=rewards, discounts=discounts, ended=ended, next_values=next_values)
    traces = np.where(ended, 0.0, trace)
    traces[-1] = 0
    return discounted_sums(rewards + discounts * (1 - traces) * next_values, discounts * traces)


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
    same_shape(rewards=rewards, discounts=discounts, ended=ended, values=values, next_values=next_values, ratios=ratios)
    rho = np.minimum(ratios, 1.0)
    advantages = discounted_sums(rho * (rewards + discounts * next_values - values), rho * discounts * ~ended)
    return values + advantages, advantages


def root_rewards(rewards: np.ndarray, smallest: float) -> np.ndarray:
    """In units of the `smallest` reward, if that is above 1. Beyond one unit, a reward counts by its square root."""
    sizes = np.abs(rewards) / (smallest if 1 < smallest < np.inf else 1)
    return np.sign(rewards) * np.minimum(sizes, np.sqrt(sizes))


_EPSILONS = {"none": 0.0, "sqrt": 0.01, "log": 0.6}


@dataclass(frozen=True)
class Bellman:
    """With `compress`, values are in compressed units (Pohlen et al. 2018). Arithmetic is in float64."""

    gamma: float = 0.99
    transform: str = "raw"
    compress: str = "none"
    epsilon: float = 0.0
    constant: float = 0.0

    @classmethod
    def of(cls, settings: Returns, is_atari: bool) -> Self:
        transform = settings.rewards
        if transform == "auto":
            transform = "clip" if is_atari and settings.compress == "none" else "raw"
        epsilon = _EPSILONS[settings.compress]
        return cls(final_value(settings.gamma), transform, settings.compress, epsilon, settings.reward_constant)

    def rewards(self, raw: np.ndarray) -> np.ndarray:
        """`root` leaves them to `DQN.n_step`, since its unit changes as replay fills."""
        raw = raw.astype(np.float64)
        if self.transform == "clip":
            return raw.clip(-1, 1)
        if self.transform == "log":
            return np.sign(raw) * np.log1p(np.abs(raw))
        return raw if self.compress == "none" else raw + self.constant * raw.clip(-1, 1)

    def discounts(self, terminated: np.ndarray) -> np.ndarray:
        return np.where(terminated, 0.0, self.gamma)

    def episode_returns(self, raw_rewards: ArrayLike, last_value: float = 0.0) -> np.ndarray:
        """G_t for each step of one run of steps, in the network's units. `last_value` is V after the last."""
        rewards = np.append(self.rewards(np.asarray(raw_rewards)), self.expand(np.array(last_value)))
        return self.squash(discounted_sums(rewards, np.full(len(rewards), self.gamma))[:-1]).astype(np.float32)

    def squash(self, z: np.ndarray) -> np.ndarray:
        """h(z) = sign(z)·(√(|z|+1) − 1) + ε·z, or ε·sign(z)·ln(1+|z|)."""
        if self.compress == "sqrt":
            return np.sign(z) * (np.sqrt(np.abs(z) + 1) - 1) + self.epsilon * z
        if self.compress == "log":
            return self.epsilon * np.sign(z) * np.log1p(np.abs(z))
        return z

    def expand(self, x: np.ndarray) -> np.ndarray:
        """h⁻¹(x)."""
        x = x.astype(np.float64)
        if self.compress == "sqrt":
            root = np.sqrt(1 + 4 * self.epsilon * (np.abs(x) + 1 + self.epsilon))
            return np.sign(x) * (((root - 1) / (2 * self.epsilon)) ** 2 - 1)
        if self.compress == "log":
            return np.sign(x) * np.expm1(np.abs(x) / self.epsilon)
        return x
