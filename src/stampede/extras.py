"""Libraries that only some commands need."""

import os
from importlib import import_module
from typing import Any

from stampede.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'{purpose} needs {module}. In the Stampede folder, run: pip install ".[{extra}]"') from None
