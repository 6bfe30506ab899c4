"""Action spaces other than one choice, by a description that a policy file can hold."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from stampede.config.base import Count, Section
from stampede.util.errors import InputError

MOST_OUTPUTS = 100_000
_NO_BOUND = 1e9  # a bound this large stands for "any number", unless the other is of its size too


class ActionSpace(Section):
    kind: str = Field(pattern=r"^(Box|MultiDiscrete|MultiBinary)$")
    shape: list[Count] = Field(max_length=8)
    dtype: str = Field(pattern=r"^(float(16|32|64)|u?int(8|16|32|64))$")
    sizes: list[Count] = Field(default=[], max_length=MOST_OUTPUTS)  # of each choice
    lows: list[float | None] = Field(max_length=MOST_OUTPUTS)  # None where there is no bound
    highs: list[float | None] = Field(default=[], max_length=MOST_OUTPUTS)
    centres: list[float] = Field(default=[], max_length=MOST_OUTPUTS)  # the action that the network's 0 stands for
    widths: list[float] = Field(default=[], max_length=MOST_OUTPUTS)  # how far from that its 1 lies

    @model_validator(mode="after")
    def _check(self) -> Self:
        fits = len(self.lows) == len(self.sizes) + len(self.highs) == math.prod(self.shape)
        if not (fits and len(self.highs) == len(self.centres) == len(self.widths)):
            raise ValueError("The action space's bounds do not fit its shape")
        return self

    @classmethod
    def of(cls, name: str, space: Any) -> Self:
        if not isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
            raise InputError(
                f"'{name}' has {type(space).__name__} actions. Stampede takes Discrete, Box, MultiDiscrete and "
                "MultiBinary; an ActionWrapper can turn one of those into yours."
            )
        count = math.prod(space.shape)
        outputs = int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else 2 * count
        if not 0 < outputs <= MOST_OUTPUTS:
            raise InputError(f"The actions of '{name}' need {outputs:,} outputs, and the limit is {MOST_OUTPUTS:,}.")
        values: dict[str, Any] = {"kind": "MultiBinary", "sizes": [2] * count, "lows": [0] * count}
        if isinstance(space, spaces.MultiDiscrete):
            values = {
                "kind": "MultiDiscrete",
                "sizes": space.nvec.ravel().tolist(),
                "lows": space.start.ravel().tolist(),
            }
        elif isinstance(space, spaces.Box):
            if space.dtype == np.bool_:
                raise InputError(f"'{name}' has a Box of true and false as its actions. Use MultiBinary.")
            values = {"kind": "Box", "lows": _bounds(space.low), "highs": _bounds(space.high)}
            scales = list(map(_scale, space.low.ravel().tolist(), space.high.ravel().tolist()))
            values |= {"centres": [centre for centre, _ in scales], "widths": [width for _, width in scales]}
        return cls.read({**values, "shape": list(space.shape), "dtype": str(space.dtype)}, "action_space.")

    def has_bounds_of(self, other: "ActionSpace") -> bool:
        """Whether it describes the same space, however it is scaled."""
        return self.model_dump(exclude={"centres", "widths"}) == other.model_dump(exclude={"centres", "widths"})

    @property
    def outputs(self) -> int:
        """Scores of the network: a logit for each value of each choice, or a mean and a spread for each number."""
        return sum(self.sizes) or 2 * len(self.lows)

    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """A Box's centres, half-widths and bounds."""
        lows = np.array([-np.inf if low is None else low for low in self.lows])
        highs = np.array([np.inf if high is None else high for high in self.highs])
        return np.array(self.centres), np.array(self.widths), lows, highs

    def decoder(self) -> Callable[[Any], np.ndarray]:
        """From an action that the policy drew to the environment's."""
        if self.sizes:
            firsts = np.array(self.lows, np.int64)
            return lambda action: (firsts + action).astype(self.dtype).reshape(self.shape)
        centres, widths, lows, highs = self.scaling()

        def decode(action: Any) -> np.ndarray:
            values = np.minimum(np.maximum(centres + widths * action, lows), highs)
            return (values if "float" in self.dtype else values.round()).astype(self.dtype).reshape(self.shape)

        return decode


def _bounds(ends: np.ndarray) -> list[float | None]:
    return [end if math.isfinite(end) else None for end in ends.astype(np.float64).ravel().tolist()]


def _scale(low: float, high: float) -> tuple[float, float]:
    """A centre and a half-width. ±1 reaches both bounds, or else starts from the one that there is."""
    has_low = low > -_NO_BOUND or high < low / 1e6
    has_high = high < _NO_BOUND or low > high / 1e6
    if has_low and has_high:
        return low / 2 + high / 2, high / 2 - low / 2
    if has_low and low > -1:
        return low + max(low, 1), max(low, 1)
    if has_high and high < 1:
        return high - max(-high, 1), max(-high, 1)
    return 0, 1


def with_mask(
    encoded: np.ndarray, mask: Any, space: ActionSpace | None, actions: int, has_ended: bool = False
) -> np.ndarray:
    """A flat observation with its mask after it, so that the two travel together. There is a flag for each score.

    Raises ValueError for a mask that does not fit.
    """
    sizes = space.sizes if space else [actions]
    allowed = np.ravel(np.concatenate(mask) if isinstance(mask, tuple) and np.ndim(mask[0]) else mask)
    if space and space.kind == "MultiBinary" and allowed.size == len(sizes):  # Gymnasium's own form
        if allowed.dtype == np.bool_ or not np.isin(allowed, (0, 1, 2)).all():
            raise ValueError("each element needs the number 0 or 1, which fixes it, or 2, which leaves it free")
        allowed = np.stack([allowed != 1, allowed != 0], 1).ravel()
    if mask is None or allowed.size != sum(sizes) or not ((allowed == 0) | (allowed == 1)).all():
        raise ValueError(
            f"it must hold {sum(sizes):,} values, each true or false, not {' '.join(str(mask).split())[:60]}"
        )
    if not np.maximum.reduceat(allowed, np.cumsum([0, *sizes[:-1]])).all():
        if not has_ended:
            raise ValueError("it allows no action")
        allowed = np.ones(len(allowed))
    return np.concatenate([encoded.ravel(), allowed.astype(encoded.dtype)])
