"""From Gymnasium observations to network inputs, by a description that a policy file can hold."""

import math
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field

from stampede.config.base import Count, Positive, Section
from stampede.util.errors import InputError

MOST_INPUTS = 2**24
MASK_KEY = "action_mask"  # in `info`, or in a Dict observation
_SMALLEST_PICTURE = 20  # a table of numbers that is narrower than this is too small for any convolutions
_WIDEST_PIXEL_RANGE = 2**16  # a bound beyond this stands for "any number"
_SLACK = 16  # values this many times their bound are on another scale


class Encoding(Section):
    """Images become [channels, height, width]; anything else becomes a vector, categories one-hot."""

    kind: Literal["image", "channels-last", "vector", "categories", "parts"]
    shape: list[Count] = Field(max_length=3)
    is_bytes: bool = False
    bound: Positive | None = None  # the largest magnitude in the space, where values are scaled by it
    firsts: list[int] = Field(default_factory=list)  # categories: the lowest value of each
    sizes: list[Count] = Field(default_factory=list)  # categories: how many values each has
    parts: list[tuple[int | str, "Encoding"]] = Field(default_factory=list)

    @property
    def dtype(self) -> type:
        return np.uint8 if self.is_bytes else np.float32

    @property
    def holds_mask(self) -> bool:
        return MASK_KEY in dict(self.parts)

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        values = cls._values_of(space)
        inputs = math.prod(values["shape"])
        if not 0 < inputs <= MOST_INPUTS:
            raise InputError(f"An observation makes {inputs:,} inputs, and a network takes from 1 to {MOST_INPUTS:,}.")
        return cls(**values)

    @classmethod
    def _values_of(cls, space: spaces.Space) -> dict[str, Any]:
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return _values_of_array(space)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            firsts = np.ravel(space.start).tolist()
            return {"kind": "categories", "shape": [sum(sizes)], "firsts": firsts, "sizes": sizes}
        if isinstance(space, spaces.Tuple | spaces.Dict):
            parts = [(key, cls.of(part)) for key, part in _named_parts(space)]
            return {"kind": "parts", "shape": [sum(math.prod(part.shape) for _, part in parts)], "parts": parts}
        raise InputError(
            f"Observations of type {type(space).__name__} are not supported: "
            "use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
        )

    def fits(self, space: Any) -> bool:
        """Whether a stored encoding reads this space, though it may not be the one that `of` would choose."""
        found = self.of(space)
        if found == self:
            return True
        if self.kind == found.kind == "parts":
            named = _named_parts(space)
            same_keys = [key for key, _ in self.parts] == [key for key, _ in named]
            return same_keys and all(ours.fits(part) for (_, ours), (_, part) in zip(self.parts, named, strict=True))
        if self.bound or {self.kind, found.kind} & {"parts", "categories"}:
            return False
        try:
            self.encode(np.zeros(space.shape, space.dtype))
        except ValueError:
            return False
        return self.is_bytes == (space.dtype == np.uint8 and self.kind != "vector")

    def encode(self, observation: Any) -> np.ndarray:
        """Raises ValueError, TypeError or LookupError for what does not fit."""
        if self.kind == "parts":
            pieces = [part.encode(observation[key]).ravel() / (255 if part.is_bytes else 1) for key, part in self.parts]
            return np.concatenate(pieces, dtype=np.float32)
        if self.kind == "categories":
            return self._one_hot(observation)
        array = self._as_bytes(np.asarray(observation)) if self.is_bytes else self._as_floats(observation)
        if array.size != math.prod(self.shape):
            raise ValueError(f"an array of shape {array.shape} does not fit")
        if self.kind == "channels-last":
            array = np.moveaxis(array, -1, -3)
        if self.kind != "vector" and [size for size in array.shape if size > 1][-2:] != self._plane:
            raise ValueError(f"an image of shape {np.shape(observation)} does not fit")
        return np.ascontiguousarray(array).reshape(self.shape)

    def check_scale(self, observation: Any) -> None:
        """Refuse what looks divided by its bound already. A faint image may be real, so this is not for every step."""
        for key, part in self.parts:
            part.check_scale(observation[key])
        if self.bound and self.bound >= _SLACK:
            values = np.abs(np.asarray(observation, np.float64))
            if values.max() <= 1 and (values % 1).any():
                raise ValueError(f"its values lie within 0 to 1, and should reach {self.bound:g}; do not scale them")

    def _one_hot(self, observation: Any) -> np.ndarray:
        given = np.ravel(observation)
        if given.size != len(self.sizes) or (given.dtype.kind == "f" and (given % 1).any()):
            raise ValueError(f"{str(observation)[:60]} is outside the observation space")
        values = given.astype(np.int64) - self.firsts
        if (values < 0).any() or (values >= self.sizes).any():
            raise ValueError(f"{str(observation)[:60]} is outside the observation space")
        vector = np.zeros(self.shape, np.float32)
        vector[np.cumsum(self.sizes) - self.sizes + values] = 1
        return vector

    def _as_bytes(self, array: np.ndarray) -> np.ndarray:
        if array.dtype == np.uint8 and self.bound is None:
            return array
        bound = self.bound or 255
        highest = array.max()
        if not 0 <= array.min() <= highest <= bound:
            raise ValueError(f"its values run from {array.min():g} to {highest:g}, outside 0 to {bound:g}")
        if array.dtype.kind == "f" and 0 < highest <= 1 and (bound == 255 or (array % 1).any()):
            raise ValueError(
                f"its values lie within 0 to 1, and should be bytes from 0 to {bound:g}; do not scale them"
            )
        return array.astype(np.uint8) * np.uint8(255 // bound)

    def _as_floats(self, observation: Any) -> np.ndarray:
        array: np.ndarray = np.asarray(observation, np.float32)
        if not np.isfinite(array).all():
            raise ValueError(f"it holds {array[~np.isfinite(array)][0] if observation is not None else None}")
        if self.bound is None:
            return array
        if np.abs(array).max() > _SLACK * self.bound:
            raise ValueError(f"its values reach {np.abs(array).max():g}, far beyond the bound of {self.bound:g}")
        return array / np.float32(self.bound) if self.bound > 1 else array

    @property
    def _plane(self) -> list[int]:
        return [size for size in self.shape if size > 1][-2:]


def _named_parts(space: Any) -> list[tuple[Any, Any]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def arrays_of(space: Any) -> list[tuple[str, list[int]]]:
    """The type and shape of each array in an observation, in the order of an encoding's parts."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return [array for _, part in _named_parts(space) for array in arrays_of(part)]
    return [(str(space.dtype), list(space.shape))]


def _has_channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides are the image's own. Otherwise the channels are the shorter end."""
    if (first == middle) != (middle == last) and middle > 1:
        return first == middle and (first > 4 or last <= 4)
    return last < first


def _values_of_array(space: spaces.Box | spaces.MultiBinary) -> dict[str, Any]:
    shape = list(space.shape)
    if not math.prod(shape):
        return {"kind": "vector", "shape": [0]}
    is_box = isinstance(space, spaces.Box)
    low, high = (np.asarray(getattr(space, end, usual), np.float64) for end, usual in (("low", 0), ("high", 1)))
    largest = float(max(-low.min(), high.max()))
    bound = largest if 0 < largest <= _WIDEST_PIXEL_RANGE else None
    is_bytes = bool(
        space.dtype == np.uint8 or (is_box and space.dtype.kind in "iu" and low.min() >= 0 and bound == 255)
    )
    if len(shape) == 4 and shape[-1] == 1:  # a stack of one-channel images
        shape = [shape[0], 1, *shape[1:3]]
    if len(shape) == 2:
        has_one_range = bound is not None and low.min() == low.max() and high.min() == high.max()
        if is_bytes or (has_one_range and min(shape) >= _SMALLEST_PICTURE):
            shape = [1, 1, *shape]
    if len(shape) not in (3, 4):
        return {"kind": "vector", "shape": [math.prod(shape)], "bound": bound if is_bytes and largest > 1 else None}
    stacked = shape[0] if len(shape) == 4 else 1
    first, middle, last = shape[-3:]
    pixels = {"is_bytes": is_bytes, "bound": None if is_bytes and bound == 255 else bound}
    if first > 1 and _has_channels_last(first, middle, last):
        return {"kind": "channels-last", "shape": [stacked * last, first, middle], **pixels}
    return {"kind": "image", "shape": [stacked * first, middle, last], **pixels}
