"""From what a user hands to a policy, one observation or a batch, to the network's inputs."""

from typing import Any

import numpy as np

from stampede.envs.actions import with_mask
from stampede.envs.spaces import MASK_KEY, Encoding
from stampede.envs.spec import EnvSpec
from stampede.util.errors import InputError

_MISFITS = ValueError, TypeError, LookupError


def _rows(encoding: Encoding, batch: Any) -> list[Any]:
    """A batch is a sequence of observations or, as vector environments give it, a Dict or Tuple of such sequences."""
    is_by_part = isinstance(batch, dict | tuple)
    if encoding.kind != "parts" or not is_by_part:
        return list(batch)
    keys = [key for key, _ in encoding.parts]
    columns = [_rows(part, batch[key]) for key, part in encoding.parts]
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _encode(encoding: Encoding, observations: list[Any]) -> np.ndarray:
    encoded = [encoding.encode(observation) for observation in observations]
    for observation in observations:
        encoding.check_scale(observation)
    return np.array(encoded[0][None]) if len(encoded) == 1 else np.stack(encoded)


def _encode_either(encoding: Encoding, given: Any, batch: bool | None) -> tuple[np.ndarray, bool]:
    try:
        return _encode(encoding, _rows(encoding, given) if batch else [given]), bool(batch)
    except _MISFITS as error:
        cause = error
    if batch is None:
        try:
            return _encode(encoding, _rows(encoding, given)), True
        except _MISFITS as error:
            cause = error if "shape" in str(cause) and "shape" not in str(error) else cause
    raise InputError(f"The policy takes observations of shape {tuple(encoding.shape)}: {cause}.")


def encode_all(spec: EnvSpec, given: Any, masks: Any, batch: bool | None) -> tuple[np.ndarray, bool]:
    """The inputs, and whether a batch was given."""
    encoding = spec.encoding
    is_frames = encoding.kind == "image" and encoding.is_bytes and encoding.bound is None and not spec.action_mask
    is_one = type(given) is np.ndarray and given.dtype == np.uint8 and list(given.shape) == encoding.shape
    if is_frames and is_one and masks is None and not batch:
        return given[None].copy(), False  # the usual case, which needs no conversion
    inputs, is_batch = _encode_either(encoding, given, batch)
    if spec.action_mask and masks is None and encoding.holds_mask:
        masks = [row[MASK_KEY] for row in _rows(encoding, given)] if is_batch else given[MASK_KEY]
    if spec.action_mask != (masks is not None):
        needs = 'needs action_mask=info["action_mask"]' if spec.action_mask else "takes no action_mask"
        raise InputError(f"The policy was trained with{'' if spec.action_mask else 'out'} masks, so it {needs}.")
    if masks is None:
        return inputs, is_batch
    try:
        pairs = zip(inputs, masks if is_batch else [masks], strict=True)
        return np.stack([with_mask(*pair, spec.action_space, len(spec.actions)) for pair in pairs]), is_batch
    except _MISFITS as error:
        raise InputError(f"The action mask does not fit: {error}.") from None
