"""A study's folder: for each trial a run, a log, and a record of what was asked and what came of it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stampede.config.atari import games_to_evaluate
from stampede.config.files import flattened
from stampede.config.identity import difference
from stampede.config.layers import BUDGET, load_preset
from stampede.storage import migrations
from stampede.storage.folder import CONFIG, lock_folder
from stampede.studies.design import EVALUATION_GAMES, STUDY_FORMAT
from stampede.studies.trials import Trial, load_code
from stampede.util.errors import InputError, trying_to
from stampede.util.files import write_atomically
from stampede.viz.labels import read_run, study_record

_SCORED = {"mean", "games", "truncated", "protocol", "actions", "training_frames"}


def read_record(file: Path) -> dict[str, Any]:
    """Empty if there is none."""
    try:
        record: dict[str, Any] = json.loads(file.read_bytes()) if file.exists() else {}
        if record and (record["format"] > STUDY_FORMAT or not isinstance(record["settings"], dict)):
            raise ValueError
        if "evaluation" in record and not (record["evaluation"].keys() >= _SCORED and record["steps"] >= 0):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"'{file}' is damaged, or from a newer Stampede. Without it, the run is scored again."
        ) from None
    return record


def write_record(file: Path, record: dict[str, Any]) -> None:
    write_atomically(file, json.dumps({"format": STUDY_FORMAT, **record}, indent=1).encode())


class StudyFolder:
    def __init__(self, path: Path, evaluation_games: int | None) -> None:
        self.path = path
        self.evaluation_games = evaluation_games

    def make(self) -> None:
        with trying_to("use", self.path):
            if self.path.exists() and not (self.path / "logs").is_dir() and any(self.path.iterdir()):
                raise InputError(f"'{self.path}' holds other files than a study's. Choose another --out.")
            (self.path / "logs").mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def opened(self, trials: list[Trial]) -> Iterator[None]:
        """Hold the folder, provided that these trials fit those that have begun in it."""
        self.make()
        with lock_folder(self.path, "study"):
            growing = {trial.method for trial in trials if not self.has_begun(trial)}
            for trial in filter(self.has_begun, trials):
                self._check_unchanged(trial)
                if trial.method in growing:
                    self._check_same_preset(trial)
            yield

    def run(self, trial: Trial) -> Path:
        return self.path / "runs" / trial.slug

    def record(self, trial: Trial) -> Path:
        return study_record(self.run(trial))

    def log(self, trial: Trial) -> Path:
        return self.record(trial).with_suffix(".log")

    def has_begun(self, trial: Trial) -> bool:
        return (self.run(trial) / CONFIG).exists()

    def read(self, trial: Trial) -> dict[str, Any]:
        return read_record(self.record(trial))

    def write(self, trial: Trial, **outcome: Any) -> None:
        earlier = {key: value for key, value in self.read(trial).items() if key == "code"}
        write_record(self.record(trial), {"method": trial.method, "settings": trial.settings, **earlier, **outcome})

    def _check_unchanged(self, trial: Trial) -> None:
        """Refuse a run that began with other settings or code, and see that its record has the method's name."""
        record = self.read(trial)
        earlier = migrations.settings(record.get("settings", trial.settings))
        changed = [key for key in earlier | trial.settings if earlier.get(key) != trial.settings.get(key)]
        if changed:
            what = "budget" if changed[0] in BUDGET else f"'{changed[0]}'"
            raise InputError(
                f"'{self.run(trial)}' was run with another {what}. Rename the method, or choose another --out."
            )
        if trial.identity and "failure" not in record:  # code that failed may be mended
            self._check_same_code(trial, record)
        if "method" not in record:
            self.write(trial, **record)

    def _check_same_code(self, trial: Trial, record: dict[str, Any]) -> None:
        task, hooks = load_code(trial.config, trial.code)
        stored = read_run(self.run(trial)).config.code
        code = {"env": task.factory, "wrappers": task.wrappers, **hooks._asdict()}
        if change := difference(stored, trial.identity) or migrations.changed_source(record, code):
            place = self.run(trial) / CONFIG if stored else self.record(trial)
            raise InputError(
                f"'{self.run(trial)}' was run with other code: {change}. Rename the method, or choose another --out. "
                f"To keep the run all the same, delete 'code' from '{place}'."
            )

    def _check_same_preset(self, trial: Trial) -> None:
        """New runs of a method must not be pooled with one that began under another version of its preset."""
        if trial.config.transfer.policy:  # which brings settings of its own
            return
        stored, now = (flattened(each.model_dump()) for each in (read_run(self.run(trial)).config, trial.config))
        preset = flattened(load_preset(trial.config.preset))
        for key in preset.keys() & stored.keys() & now.keys() - {*BUDGET, "network.padding"}:
            if stored[key] != now[key]:
                raise InputError(
                    f"'{self.run(trial)}' has {key}={stored[key]}, and new runs of {trial.method} would have "
                    f"{now[key]}. Rename the method, or choose another --out."
                )

    def games_for(self, trial: Trial) -> int:
        return self.evaluation_games or games_to_evaluate(trial.config.atari, EVALUATION_GAMES)

    def evaluation(self, trial: Trial) -> dict[str, Any] | None:
        evaluation: dict[str, Any] | None = self.read(trial).get("evaluation")
        is_current = evaluation and evaluation["games"] == self.games_for(trial)
        return evaluation if is_current and self.has_begun(trial) else None
