"""A policy as one torch module, from the environment's own observations to its own actions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stampede.envs.spaces import MASK_KEY, Encoding
from stampede.envs.spec import EnvSpec
from stampede.networks.trunks import SparseTrunk
from stampede.storage.policy import Policy


class Part(NamedTuple):
    """One array of an observation."""

    keys: tuple[Any, ...]  # where it lies in a Dict or Tuple
    encoding: Encoding
    dtype: type
    shape: list[int]

    @property
    def name(self) -> str:
        return ".".join(["observations", *map(str, self.keys)])


def _leaves(encoding: Encoding, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Encoding]]:
    if not encoding.parts:
        yield keys, encoding
    for key, part in encoding.parts:
        yield from _leaves(part, (*keys, key))


def _usual_array(encoding: Encoding, stack: int) -> tuple[str, list[int]]:
    """For Atari, and wherever else a policy does not list its arrays."""
    first, *rest = encoding.shape
    shapes = {"channels-last": [*rest, first], "categories": [len(encoding.sizes)] * (len(encoding.sizes) > 1)}
    shapes["vector"] = [stack, first // stack] if encoding.is_bytes else [first]
    return "uint8" if encoding.is_bytes else "float32", shapes.get(encoding.kind, encoding.shape)


def parts_of(env_spec: EnvSpec) -> list[Part]:
    leaves = list(_leaves(env_spec.encoding))
    arrays = env_spec.arrays or [_usual_array(encoding, env_spec.stack) for _, encoding in leaves]
    parts = []
    for (keys, encoding), (kind, shape) in zip(leaves, arrays, strict=True):
        dtype = np.int64 if encoding.kind == "categories" else np.uint8 if kind == "uint8" else np.float32
        parts.append(Part(keys, encoding, dtype, shape))
    return parts


def mask_part(env_spec: EnvSpec) -> int | None:
    """The number of the part that is the action mask, if the policy takes its mask from there."""
    for number, part in enumerate(parts_of(env_spec) if env_spec.action_mask else ()):
        if part.keys == (MASK_KEY,) and np.prod(part.shape) == len(env_spec.actions):
            return number
    return None


def _encoded(encoding: Encoding, array: Tensor) -> Tensor:
    """`Encoding.encode`, for a batch. Bytes stay in the range of bytes."""
    if encoding.kind == "categories":
        values = np.concatenate([first + np.arange(size) for first, size in zip(encoding.firsts, encoding.sizes)])  # noqa: B905
        owners = np.repeat(np.arange(len(encoding.sizes)), encoding.sizes)
        return (array.reshape(-1, len(encoding.sizes))[:, torch.tensor(owners)] == torch.tensor(values)).float()
    array = array.float()
    if encoding.is_bytes:
        array = array * (255 // (encoding.bound or 255))
    elif encoding.bound and encoding.bound > 1:
        array = array / encoding.bound
    return (array.movedim(-1, -3) if encoding.kind == "channels-last" else array).reshape(-1, *encoding.shape)


class Portable(nn.Module):
    """The network by its dense path, which is all torch."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network = policy.to_torch()
        self._env_spec = env_spec = policy.card.interface
        self._parts = parts_of(env_spec)
        self._mask_part = mask_part(env_spec)
        self.output_names = ["scores", "values"] + ["next_states"] * bool(self.network.state_size)
        # A score's place is usually the action itself.
        if env_spec.action_space or env_spec.actions != list(range(len(env_spec.actions))):
            self.output_names.append("actions")

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        """The parts of the observations, then the action mask and the states if the policy takes them."""
        inputs = self._inputs(given)
        if self._env_spec.action_mask:
            allowed = given[len(self._parts) if self._mask_part is None else self._mask_part]
            inputs = torch.cat([inputs.flatten(1), allowed.flatten(1).to(inputs.dtype)], 1)
        inputs, mask = self.network.split_mask(inputs)
        trunk = self.network.trunk
        features = trunk.features_from(trunk.maps(inputs)) if isinstance(trunk, SparseTrunk) else trunk(inputs)
        outputs = self.network.outputs(features, given[-1] if self.network.state_size else None, mask)
        actions = [self._best_actions(outputs.scores)] if "actions" in self.output_names else []
        return *outputs[: 3 if self.network.state_size else 2], *actions

    def _inputs(self, given: tuple[Tensor, ...]) -> Tensor:
        encoding = self._env_spec.encoding
        if self._env_spec.atari:
            return given[0].reshape(-1, *encoding.shape)
        if not encoding.parts:
            return _encoded(encoding, given[0])
        pieces = [(part.encoding, array) for part, array in zip(self._parts, given, strict=False)]
        return torch.cat([_encoded(*piece).flatten(1) / (255 if piece[0].is_bytes else 1) for piece in pieces], 1)

    def _best_actions(self, scores: Tensor) -> Tensor:
        """As the environment takes them."""
        space = self._env_spec.action_space
        if space is None:
            return torch.tensor(self._env_spec.actions)[scores.argmax(1)]
        if space.sizes:
            actions = torch.stack([part.argmax(1) for part in scores.split_with_sizes(space.sizes, 1)], 1)
            return (actions + torch.tensor(space.lows).long()).reshape(-1, *space.shape)
        centres, widths, lows, highs = (torch.tensor(each, dtype=torch.float32) for each in space.scaling())
        actions = torch.minimum(torch.maximum(centres + widths * scores[:, : len(centres)], lows), highs)
        return (actions if "float" in space.dtype else actions.round()).reshape(-1, *space.shape)
