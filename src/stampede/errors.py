"""The errors that Stampede reports without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A name, setting or file that the user gave cannot be used. The command exits with status 2."""


class TrainingError(RuntimeError):
    """A run that had started could not go on. The command exits with status 1."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" for the nearest known word, or nothing when none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:100], by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
