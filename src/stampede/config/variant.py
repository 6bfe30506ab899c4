"""What sets one version of an environment apart from another: its keyword arguments and its wrappers."""

import json
import math
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from stampede.config.atari import Atari

_DEEPEST = 6
_LONGEST_IN_LABEL = 24


def _storable(value: Any, name: str = "env_kwargs", depth: int = 0) -> Any:
    """The value as TOML and JSON give it back, so that a resumed run makes the same environment."""
    if depth > _DEEPEST:
        raise ValueError(f"{name} is nested more than {_DEEPEST} deep")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(item, f"{name}.{key}", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item, name, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if getattr(value, "shape", None) == ():  # one of NumPy's numbers
        value = value.item()
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} has more than the 64 bits that a config holds; pass it as text")
    if type(value) in (bool, int, str) or (type(value) is float and not math.isnan(value)):
        return value
    raise ValueError(
        f"{name} is {repr(value)[:40]}, and a config holds only numbers, text, true, false, lists and tables; "
        "pass it in a function that makes the environment"
    )


Keywords = Annotated[dict[str, Any], AfterValidator(_storable)]
WrapperNames = Annotated[list[Annotated[str, Field(max_length=300, pattern=":")]], Field(max_length=32)]


def short_name(code: str) -> str:
    """Without the module, and without the function that it was defined in."""
    return code.rpartition(":")[2].rpartition(".")[2].strip("<>")


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return text if len(text) <= _LONGEST_IN_LABEL else f"{text[:12]}~{zlib.crc32(text.encode()):08x}"


def protocol_label(atari: Atari | None, env_kwargs: Mapping[str, Any], wrappers: Sequence[str]) -> str:
    """Scores can be compared when their environments and these labels are the same."""
    changes = [f"{key}={_shown(value)}" for key, value in sorted(env_kwargs.items())]
    changes += [f"wrappers={','.join(map(short_name, wrappers))}"] if wrappers else []
    return "+".join([atari.label if atari else "gymnasium", *changes])
