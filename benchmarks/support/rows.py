"""Results that grow by one line of JSON for each run."""

import json
from pathlib import Path
from typing import Any

from stampede import InputError

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError:
            raise InputError(f"Line {number} of '{path}' is not JSON; mend it or remove it.") from None
    return rows
