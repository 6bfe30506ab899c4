"""The files of a report, and the object that `study` and `report` return."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from stampede.evaluation.statistics import Estimate
from stampede.storage.logs import Table
from stampede.studies.figures import KINDS, Figures
from stampede.studies.latex import latex_table
from stampede.studies.page import by_game, page
from stampede.studies.results import Result, Results
from stampede.util.errors import InputError
from stampede.util.files import PathLike, write_atomically, writing
from stampede.viz.canvas import Target, check_width, figure_file

REPORT = "report.html"
_CHECKSUMS = ".report-checksums"
_SIGNATURE = b"Made by Stampede"
PRINT_WIDTH = 5.5

_RESULTS = "results.csv"
_TABLE = "table.tex"
_SCORES = "scores.npz"
_FIGURES = {kind: f"figures/{kind}.pdf" for kind in KINDS}
_COLUMNS = (
    *("game", "method", "seed", "status", "steps", "frames", "score", "human_normalised"),
    *("games", "truncated", "protocol", "actions"),
)


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


class ReportFolder:
    """A report replaces only what an earlier one wrote, and what nobody has changed since."""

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


@dataclass(frozen=True)
class Study:
    """The result of `study` and of `report`."""

    path: str
    report: str
    runs: int
    done: int
    failed: int
    warnings: list[str]
    _results: Results = field(repr=False, compare=False)

    @property
    def games(self) -> list[str]:
        return list(self._results.games)

    @property
    def methods(self) -> list[str]:
        return self._results.methods

    def scores(self, *, normalised: bool = True) -> dict[str, np.ndarray]:
        """For each method a [seed, game] array, as rliable takes it. A run without a score is NaN.

        Args:
            normalised: whether scores are human-normalised, with 0 for random play and 1 for the tester, or raw.
        """
        results = self._results
        if normalised and (lacking := [run.game for run in results.runs if run.evaluation and run.normalised is None]):
            raise InputError(f"There is no human score of '{lacking[0]}'. Ask for raw scores, with normalised=False.")
        return {method: results.matrix(method, normalised) for method in results.methods}

    def results(self) -> dict[str, list[Any]]:
        """The columns of `results.csv`, which has a row for each run, as `pandas.DataFrame` takes them."""
        rows = _rows(self._results)
        return {column: [row.get(column) for row in rows] for column in _COLUMNS}

    def improvement(self, first: str, second: str) -> Estimate:
        """The chance that a run of `first` beats one of `second` on a random game, and its 95% interval."""
        return self._results.improvement(first, second)

    def figure(
        self,
        out: PathLike,
        kind: str = "curves",
        *,
        labels: Mapping[str, str] | None = None,
        width: float = PRINT_WIDTH,
    ) -> Path:
        """Draw a figure for print.

        Args:
            out: a PDF, SVG or PNG file.
            kind: `curves`, `time`, `aggregate`, `profiles` or `improvement`.
            labels: what to call some of the methods, as in `{"fast": "Ours"}`.
            width: in inches.
        """
        if kind not in KINDS:
            raise InputError(f"There is no figure '{str(kind)[:100]}'. Choose from {', '.join(KINDS)}.")
        check_width(width)
        draw = Figures(self._results.relabelled(labels)).drawer(kind)
        if draw is None:
            raise InputError(f"The figure '{kind}' needs {KINDS[kind]}.")
        with figure_file(out, width) as target:
            draw(target)
        return Path(out)

    def latex(self, out: PathLike | None = None, *, labels: Mapping[str, str] | None = None) -> str:
        """Return the results as a LaTeX table, and write it to the .tex file `out` if there is one."""
        table = latex_table(self._results.relabelled(labels))
        if out is not None:
            with writing(Path(out), (".tex",)) as partial:
                partial.write_text(table, encoding="utf-8", errors="replace")
        return table

    def as_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def _repr_html_(self) -> str:
        return by_game(self._results) + f"<pre>{escape(str(self))}</pre>"

    def __str__(self) -> str:
        lines = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*lines, f"{self.done} of {self.runs} runs are done. The report is {self.report}"])


def _row(run: Result) -> dict[str, Any]:
    row = {"game": run.game, "method": run.method, "seed": run.seed, "status": run.status}
    if run.evaluation:
        row |= run.evaluation | {"steps": run.steps, "frames": run.evaluation["training_frames"]}
        row |= {"score": run.score, "human_normalised": run.normalised, "protocol": run.protocol}
    return row


def _rows(results: Results) -> list[dict[str, Any]]:
    return [_row(run) for run in sorted(results.runs, key=lambda run: (run.game, run.method, run.seed))]


def report_folder(path: Path) -> ReportFolder:
    return ReportFolder(path, [REPORT, _RESULTS, _TABLE, _SCORES, *_FIGURES.values()])


def write_report(results: Results, folder: Path, width: float = PRINT_WIDTH) -> Study:
    figures = Figures(results)
    files = report_folder(folder)
    for name, text in (REPORT, page(results, figures)), (_TABLE, latex_table(results)):
        with files.writing(name) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
    with files.writing(_RESULTS) as partial, contextlib.closing(Table(partial, _COLUMNS)) as table:
        table.add(*_rows(results))
    with files.writing(_SCORES) as partial:
        raw, normalised = ([results.matrix(method, each) for method in results.methods] for each in (False, True))
        np.savez(partial, methods=results.methods, games=results.games, raw=raw, human_normalised=normalised)
    for kind, name in _FIGURES.items():
        if draw := figures.drawer(kind):
            with files.writing(name) as partial:
                draw(Target(partial, "pdf", width))
        else:
            files.remove(name)  # an earlier report's
    statuses = [run.status for run in results.runs]
    counts = len(statuses), statuses.count("done"), statuses.count("failed")
    return Study(str(folder), str(folder / REPORT), *counts, [*results.warnings, *figures.warnings], results)
