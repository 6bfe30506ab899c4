"""The description of an environment that networks are built from."""

import math

import numpy as np
from pydantic import Field

from stampede.config.atari import Atari
from stampede.config.base import Count, Integer, Positive, Section
from stampede.config.variant import Keywords, WrapperNames, protocol_label
from stampede.envs.actions import ActionSpace
from stampede.envs.spaces import Encoding
from stampede.frames import FrameFormat
from stampede.util.errors import InputError


class EnvSpec(Section):
    """What an environment looks like from outside. Policy files store it."""

    name: str
    atari: Atari | None = None
    encoding: Encoding
    actions: list[int] = Field(min_length=1, max_length=100_000)  # what `Policy.act` returns for each output
    action_space: ActionSpace | None = None  # unless an action is one choice. `actions` then numbers the outputs
    action_mask: bool = False
    arrays: list[tuple[str, list[Count]]] = Field(default=[])  # each one's type and shape, as Gymnasium gives them
    clips_inputs: bool = False  # once normalised, to ±10
    moments: list[tuple[float, Positive]] = Field(default=[])  # each input's mean and spread, if they are normalised
    frames_per_step: Integer = 1
    env_kwargs: Keywords = Field(default={})
    wrappers: WrapperNames = Field(default=[])
    caveats: list[str] = Field(default=[], exclude=True)  # what its user should know, found as it was made

    @property
    def protocol(self) -> str:
        return protocol_label(self.atari, self.env_kwargs, self.wrappers)

    @property
    def stack(self) -> int:
        """How many frames an observation holds, all but one of them shared with the one before."""
        return self.atari.stack if self.atari else 1

    def frame_format(self, background: np.ndarray | None = None) -> FrameFormat:
        """Packs frames against the last of a `background`, or else against zeros."""
        shape = tuple(self.encoding.shape)
        if self.action_mask:
            shape = (math.prod(shape) + len(self.actions),)
        frame = (shape[0] // self.stack, *shape[1:])
        reference = np.zeros(frame, self.encoding.dtype) if background is None else background[-frame[0] :].copy()
        rules = (self.atari.zero_fill, reference, self.atari.is_tiled) if self.atari else (False, reference)
        return FrameFormat(shape, self.stack, *rules)

    def check_matches(self, found: "EnvSpec", whose: str = "the network") -> None:
        if found.action_mask != self.action_mask:
            raise InputError(f"Set action_mask={str(self.action_mask).lower()}, which {whose} was made for.")
        if (found.encoding, found.actions, found.action_space) == (self.encoding, self.actions, self.action_space):
            return
        if (found.encoding.shape, len(found.actions)) == (self.encoding.shape, len(self.actions)):
            raise InputError(
                f"The observations or actions of '{found.name}' differ in type, order or bounds from those that "
                f"{whose} was made for. Use the environment that it was trained on."
            )
        raise InputError(
            f"'{found.name}' has observations of shape {found.encoding.shape} and {len(found.actions)} actions, "
            f"but {whose} was made for shape {self.encoding.shape} and {len(self.actions)} actions."
        )
