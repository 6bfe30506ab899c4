"""A report's folder. A report replaces only what an earlier one wrote, and what nobody has changed since."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from stampede.storage.archive import write_atomically
from stampede.util.errors import InputError
from stampede.util.files import writing

REPORT = "report.html"
_CHECKSUMS = ".report-checksums"
_SIGNATURE = b"Made by Stampede"


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


class ReportFolder:
    def __init__(self, path: Path, names: Sequence[str]) -> None:
        """Refuses a folder in which any of the `names` holds other work."""
        self._path = path
        self._list = path / _CHECKSUMS
        present = {path / name: _checksum(path / name) for name in names if (path / name).is_file()}
        self._written = list(present.values())
        if self._list.exists():
            known = self._list.read_text(encoding="utf-8", errors="replace").split()
        else:  # only its page can show that a report is there
            known = self._written if path / REPORT in present and _SIGNATURE in (path / REPORT).read_bytes() else []
        for file, checksum in present.items():
            if checksum not in known:
                raise InputError(
                    f"The report would replace '{file}', which is not as a report wrote it. "
                    "Move that file, or choose another --out."
                )

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with writing(self._path / name, (Path(name).suffix,)) as partial:
            yield partial
            # Listed first, so that a report which is cut short leaves no file that looks like the user's.
            self._written.append(_checksum(partial))
            write_atomically(self._list, "\n".join(self._written).encode())

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
