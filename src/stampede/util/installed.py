"""Tells the user's own code from Python's, from installed packages and from Stampede."""

import functools
import os
import site
import sys
import sysconfig
from pathlib import Path


@functools.cache
def _installed_in(folder: str) -> list[str]:
    """The top-level packages and modules that an installer has put there, as paths."""
    lists = [file.read_text(encoding="utf-8", errors="replace") for file in Path(folder).glob("*.dist-info/RECORD")]
    names = {line.partition(",")[0].partition("/")[0] for text in lists for line in text.splitlines()}
    return [os.path.join(folder, name) for name in names - {"", ".."}]


@functools.lru_cache(maxsize=1)
def _foreign_places(search_path: tuple[str, ...]) -> tuple[str, ...]:
    usual = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    # A .pth file or PYTHONPATH may add more, and those can hold the user's files too.
    added = {os.path.abspath(folder) for folder in search_path if os.path.isdir(folder)} - set(usual)
    places = [*usual, str(Path(__file__).parents[1]), *(path for folder in added for path in _installed_in(folder))]
    return tuple(os.path.join(place, "") for place in places)


def is_users_file(file: str) -> bool:
    """A notebook's cell counts, and so does a project that is installed as editable."""
    return not (file + os.sep).startswith(("<frozen", *_foreign_places(tuple(map(str, sys.path)))))
