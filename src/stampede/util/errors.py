"""The errors that Stampede reports without a traceback."""

import contextlib
import difflib
import errno
import os
import traceback
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from stampede.util.installed import is_users_file

_WRONG_PLACE = errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG


class InputError(ValueError):
    """A name, setting or file that the user gave cannot be used. The command exits with status 2."""


class TrainingError(RuntimeError):
    """A run that had started could not go on. The command exits with status 1."""


class DivergenceError(TrainingError):
    """The weights have gone wrong, so they must not be saved over earlier ones."""


class ShapeError(TrainingError, ValueError):
    """Arrays that must match do not."""


def describe_os_error(error: OSError) -> str:
    """The cause, the file and the way out, without a full stop."""
    cause = f"{error.strerror or error}" + (f" at '{error.filename}'" if error.filename else "")
    if error.errno == errno.EMFILE:
        return f"{cause}. Use fewer workers, or raise the limit, as in `ulimit -n 8192`"
    return cause


@contextlib.contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Decorates every public call that touches files."""
    try:
        yield
    except OSError as error:
        if any(is_users_file(frame.filename) for frame in traceback.extract_tb(error.__traceback__)):
            raise  # from the user's own callback, which they may want to catch
        kind = InputError if error.errno in _WRONG_PLACE else TrainingError
        raise kind(f"{describe_os_error(error)}.") from error


@contextlib.contextmanager
def trying_to(action: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """The system's refusal reads "Cannot ACTION 'PATH'", with its cause."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action} '{path}': {error.strerror or error}.") from None


def describe_exit(stop: SystemExit) -> str:
    return f"The environment, or other code of yours, called sys.exit({'' if stop.code is None else repr(stop.code)})."


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" for the nearest known word, or nothing when none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:100], by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def require(module: str, extra: str, purpose: str) -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'{purpose} needs {module}. In the Stampede folder, run: pip install ".[{extra}]"') from None
