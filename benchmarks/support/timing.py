"""One timing for compare.py, in a process of its own. It uses only the public names, so it runs on any commit."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import stampede

_ROW_STEPS = 200
_LONGEST_WARM_UP_SECONDS = 600


def steps_per_second(game: str, preset: str, settings: dict[str, Any], seconds: float) -> float:
    """The clock starts after the first update and the first finished game, which self-imitation waits for."""
    rows = []

    def is_done(row: dict[str, Any]) -> bool:
        if rows and rows[-1]["seconds"] - rows[0]["seconds"] >= seconds:
            return True  # the last row comes after the workers have stopped
        if row["updates"] and row["games"]:
            rows.append(row)
        return False

    with tempfile.TemporaryDirectory() as scratch:
        run = stampede.train(
            game,
            preset=preset,
            settings={"log.every": _ROW_STEPS, "log.epoch": 0, **settings},
            seconds=seconds + _LONGEST_WARM_UP_SECONDS,
            callback=is_done,
            out=Path(scratch, "run"),
            progress=False,
        )
    if run.stopped_by != "callback":
        raise SystemExit(f"'{preset}' was stopped by '{run.stopped_by}' before it had been timed.")
    return (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


if __name__ == "__main__":
    source, arguments = sys.argv[1:]
    if not Path(stampede.__file__).resolve().is_relative_to(source):
        raise SystemExit(f"Python imported {stampede.__file__} rather than the package in {source}.")
    print(json.dumps(steps_per_second(*json.loads(arguments))))
