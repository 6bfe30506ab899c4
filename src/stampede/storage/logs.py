"""CSV logs and TensorBoard events."""

import csv
import io
import itertools
import json
import os
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stampede.config.files import as_toml, flattened
from stampede.config.schema import Config
from stampede.util.errors import InputError
from stampede.util.files import replacing
from stampede.util.lazy import hiding_torch

with hiding_torch():  # which it wants only for an annotation
    from tensorboardX import summary
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import RecordWriter


def _encoded(rows: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


class Table:
    """A CSV file that grows by whole rows. One that exists keeps the columns that it has."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        self._columns = columns
        self._file = path.open("ab", buffering=0)
        if os.fstat(self._file.fileno()).st_size == 0:
            self._write([columns])
        else:
            ours = {column.lower(): column for column in columns}
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                self._columns = [ours.get(name.strip().lower(), name) for name in next(csv.reader(file))]

    def add(self, *rows: Mapping[str, Any]) -> None:
        self._write([[_cell(row.get(column)) for column in self._columns] for row in rows])

    def _write(self, rows: Sequence[Sequence[Any]]) -> None:
        unwritten = _encoded(rows)
        try:
            while unwritten:  # a nearly full disk takes a part, and reports only the next write
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            error.filename = str(self._path)
            raise

    def close(self) -> None:
        self._file.close()


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would take it for a formula
    return f"{value:.8g}" if isinstance(value, float) else value


class StoredLog:
    """A log that a resumed run continues, however it has been saved meanwhile.

    A row is kept if none of its values exceeds the `limits`, which are given by column. Making one only reads.
    """

    def __init__(self, path: Path, limits: Mapping[str, float]) -> None:
        self.path = path
        self._limits = limits
        self.kept = self.dropped = 0
        for _, is_kept in itertools.islice(self._rows(), 1, None):
            self.kept += is_kept
            self.dropped += not is_kept

    def _rows(self) -> Iterator[tuple[list[str], bool]]:
        """Each row, the header first, and whether it is kept."""
        try:
            with self.path.open("rb") as file:
                encoding = json.detect_encoding(file.read(4))
            with self.path.open(encoding=encoding, errors="replace", newline="") as text:
                reader = csv.reader(text)
                yield from self._judged(row for row in reader if "".join(row).strip("\0 \t"))
        except OSError as error:
            raise InputError(f"Cannot read '{self.path}': {error.strerror}.") from None
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"Line {reader.line_num} of '{self.path}' cannot be read: {str(error)[:100]}. "
                "Mend it, or move the file away to go on without it."
            ) from None

    def _judged(self, rows: Iterator[list[str]]) -> Iterator[tuple[list[str], bool]]:
        header = next(rows, None)
        if header is None:
            return
        names = [name.strip().lower() for name in header]
        if not self._limits.keys() <= set(names):
            raise ValueError(f"it should name the columns {' and '.join(self._limits)}, separated by commas")
        limits = [(names.index(name), limit) for name, limit in self._limits.items()]
        yield header, True
        for row in rows:
            if len(row) == len(header):
                yield row, all(float(row[at]) <= limit for at, limit in limits)
            elif len(row) < len(header) and next(rows, None) is None:
                yield row, False  # a kill or a full disk cut the last row short
            else:
                raise ValueError(f"a row has {len(row)} values for {len(header)} columns")

    def cut(self) -> None:
        """Leave the kept rows, in the form that `Table` appends to."""
        with replacing(self.path) as file:
            file.writelines(_encoded([row]) for row, is_kept in self._rows() if is_kept)


class Events:
    """TensorBoard scalars. TensorBoard drops what earlier files hold beyond `first_step`."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # An absolute path, because the writer takes a name with a colon for a cloud address.
        self._writer = RecordWriter(str(folder.resolve() / f"events.out.tfevents.{time.time():.6f}.stampede"))
        self._write(file_version="brain.Event:2")
        self._write(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, scalars: Mapping[str, Any]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if value is not None]
        self._write(step=step, summary=Summary(value=values))

    def add_settings(self, step: int, config: Config) -> None:
        """As text, and for the table that compares runs."""
        self._write(step=step, summary=summary.text("config", textwrap.indent(as_toml(config), "    ")))
        settings = flattened(config.model_dump(exclude_none=True))
        plain = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        _, session_start, _ = summary.hparams(plain, {})
        self._write(step=step, summary=session_start)

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
