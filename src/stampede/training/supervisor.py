"""The loop of a run: let workers go on, log, save, and stop. Starting and resuming are one path."""

import contextlib
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stampede.config.files import as_toml
from stampede.runtimes.roles import job_for
from stampede.runtimes.state import SharedState
from stampede.runtimes.worker import Evaluated, Filmed, Games, Notice, Ready, WorkerGroup
from stampede.storage.checkpoints import Checkpoints
from stampede.training.hooks import Callback, Row
from stampede.training.logger import RunLogger, check_finite
from stampede.training.result import Run
from stampede.util.errors import DivergenceError, TrainingError, describe_exit, describe_os_error
from stampede.util.files import write_atomically
from stampede.util.progress import Progress, Status
from stampede.util.signals import StopSignals

_FIRST_CHECKPOINT_SECONDS = 30.0


class Supervisor:
    def __init__(
        self,
        folder: Path,
        shared: SharedState,
        group: WorkerGroup,
        checkpoints: Checkpoints,
        saved: dict[str, Any] | None,
        progress: Progress,
    ) -> None:
        self._folder = folder
        self._group = group
        self._checkpoints = checkpoints
        self._progress = progress
        self._shared = shared
        self._config = self._shared.spec.config
        self._counters = self._shared.counters
        self._logger = RunLogger(folder, shared, group, saved["journal"] if saved else None)
        self._earlier_seconds: float = saved["seconds"] if saved else 0.0
        self._worker_states = self._usable_states(saved) if saved else None
        self._first_step_at: float | None = None
        self._winning_score: float | None = None
        self._is_called_off = False
        self._callback_error: BaseException | None = None
        self._saved_steps = self._counters.steps
        self._can_write = True

    def _compatibility(self) -> dict[str, Any]:
        """Workers can take up their games and generators only if this has not changed."""
        config = self._config
        return {
            "number of workers": [
                config.runtime,
                len(self._shared.placement.workers),
                len(self._shared.placement.groups),
            ],
            "set of roles": [config.device != "cpu", bool(config.evaluation.every), config.actors],
            "version of ale-py": version("ale-py") if config.atari else None,
        }

    def _usable_states(self, saved: dict[str, Any]) -> list[Any] | None:
        if not saved["workers"]:
            self._progress.note("An error stopped the run in the middle of its games, so it goes on with fresh ones.")
            return None
        for what, now in self._compatibility().items():
            if saved["compatibility"][what] != now:
                self._progress.note(f"The {what} has changed, so the run goes on with fresh games.")
                return None
        states: list[Any] = saved["workers"]
        return states

    @property
    def _session_seconds(self) -> float:
        return 0.0 if self._first_step_at is None else time.monotonic() - self._first_step_at

    @property
    def _seconds(self) -> float:
        """Time spent training, over all sessions."""
        return self._earlier_seconds + self._session_seconds

    def run(self, started_at: float, callback: Callback | None) -> Run:
        with contextlib.closing(self._logger), StopSignals() as signals:
            try:
                stopped_by, steps_per_second = self._train(signals, callback)
            except SystemExit as stop:
                raise TrainingError(describe_exit(stop) + self._rescue(stop)) from stop
            except TrainingError as error:
                raise TrainingError(f"{error}{self._rescue(error)}") from error
            except OSError as error:
                cause = f"The run cannot go on: {describe_os_error(error)}."
                raise TrainingError(cause + self._rescue(error)) from error
            except Exception as error:  # from the user's own code, which they may want to catch or debug
                if kept := self._rescue(error):
                    error.add_note(kept.strip())
                raise
        if self._callback_error is not None:
            raise self._callback_error
        return self._result(stopped_by, steps_per_second, started_at)

    def _train(self, signals: StopSignals, callback: Callback | None) -> tuple[str, float]:
        """Return what stopped the run, and its steps per second."""
        counters = self._counters
        settings = self._config.checkpoints
        next_save = min(settings.seconds, _FIRST_CHECKPOINT_SECONDS)
        self._tell_time()
        self._group.start(job_for(self._shared), self._worker_states, self._receive)
        while not (stopped_by := "signal" if signals.received else self._spent_budget()):
            self._group.advance()
            self._tell_time()
            self._log(callback)
            if self._first_step_at is not None:
                self._progress.update(self._status)
            is_due = bool(settings.steps) and counters.steps // settings.steps > self._saved_steps // settings.steps
            if (is_due or self._session_seconds >= next_save) and not self._spent_budget():
                states = self._group.pause()
                self._log(callback)
                self._save(states, settings.keep, is_final=False)
                next_save = self._session_seconds + settings.seconds
                counters.control.set_hold(0)
        steps_per_second = (counters.steps - self._shared.spec.first_step) / max(self._session_seconds, 1e-9)
        states = self._group.hold(finishing=lambda: stopped_by == "steps" and not signals.received)
        self._log(callback, is_final=True)
        self._save(states, settings.keep, is_final=True)
        return stopped_by, steps_per_second

    def _tell_time(self) -> None:
        """Only where the user asked for it, since a run that depends on the clock does not repeat."""
        if self._config.follow_budget and self._config.seconds:
            self._counters.control.set_seconds(self._seconds)

    def _rescue(self, cause: BaseException) -> str:
        """Save what was learned before a failure, deleting no earlier checkpoint. Return what to tell the user."""
        self._group.abandon()
        outcome = ""
        if self._can_write and self._counters.steps > self._saved_steps and not isinstance(cause, DivergenceError):
            try:
                self._logger.log_if_due(self._seconds, is_final=True)
                self._save([], None, is_final=False)
                outcome = "\nWhat was learned until then is saved."
            except OSError as error:
                outcome = f"\nSaving the run failed: {describe_os_error(error)}."
            except DivergenceError as error:
                outcome = f"\n{error}"
        newest = self._checkpoints.find(None)
        return outcome + (f"\nThe last good checkpoint is {newest}." if newest else "")

    def _log(self, callback: Callback | None, is_final: bool = False) -> None:
        for values in self._logger.log_if_due(self._seconds, is_final):
            if callback is not None and self._callback_error is None:
                self._call(callback, Row(values, self._logger.current_policy))

    def _call(self, callback: Callback, row: Row) -> None:
        try:
            # Rows would otherwise pile up without end behind a slow callback.
            with self._counters.control.waiting_at(self._logger.mark_after(row["steps"])):
                self._is_called_off |= bool(callback(row))
        except (Exception, SystemExit) as error:  # raised once the run is saved
            self._is_called_off = True
            self._callback_error = error
        row.detach()

    def _spent_budget(self) -> str | None:
        if self._is_called_off:
            return "callback"
        if self._winning_score is not None:
            return "score"
        if self._counters.control.budget is not None and self._counters.steps >= self._counters.control.budget:
            return "steps"
        return "seconds" if self._config.seconds is not None and self._seconds >= self._config.seconds else None

    def _receive(self, message: Any) -> None:
        target = self._config.until_score
        if isinstance(message, Games):
            for game in message.games:
                self._logger.add_game(game, self._seconds)
                if target is not None and self._winning_score is None and self._logger.has_reached(target):
                    self._winning_score = self._logger.score
        elif isinstance(message, Evaluated):
            self._logger.add_evaluation(message, self._seconds)
            result = message.evaluation
            self._progress.note(f"Evaluation at {message.steps:,} steps: {result.mean:.2f} over {result.games} games.")
        elif isinstance(message, Filmed):
            (self._folder / "clips").mkdir(exist_ok=True)
            write_atomically(self._folder / "clips" / message.name, message.content)
        elif isinstance(message, Ready):
            self._first_step_at = self._first_step_at or time.monotonic()
        elif isinstance(message, Notice):
            self._progress.note(message.text)

    def _status(self) -> Status:
        steps = self._counters.steps
        return Status(
            steps=steps,
            frames=steps * self._shared.spec.env_spec.frames_per_step,
            games=self._logger.games,
            score=self._logger.score,
            seconds=self._seconds,
            step_budget=self._counters.control.budget,
            second_budget=self._config.seconds,
            target_score=self._config.until_score,
        )

    def _save(self, worker_states: list[Any], keep: int | None, is_final: bool) -> None:
        shared = self._shared
        steps = self._counters.steps
        check_finite(steps, *shared.parameters.get_state().values(), shared.parameters.pool.gradient)
        state = {
            "config": as_toml(self._config),
            "interface": shared.spec.env_spec.model_dump(),
            "reference": shared.spec.layout.reference,
            "first_bookmark": shared.spec.first_env_state,
            "parameters": shared.parameters.get_state(),
            "pool": shared.parameters.pool.get_state(),
            "tally": self._counters.get_state(),
            "metrics": self._counters.metrics.names,
            "seconds": self._seconds,
            "reached_score": self._winning_score is not None,
            "journal": self._logger.get_state(),
            "compatibility": self._compatibility(),
            "workers": worker_states,
        }
        try:
            refusal = self._save_policy()
            self._checkpoints.save(steps, state, shared.buffers, keep)
        except OSError:
            self._can_write = False
            raise
        self._saved_steps = steps
        if refusal and is_final:
            raise TrainingError(refusal)

    def _save_policy(self) -> str | None:
        """Return the problem if another program holds the file, because that must not cost the checkpoint."""
        try:
            self._logger.save_latest_policy()
        except PermissionError as error:
            refusal = f"The policy was not saved: {describe_os_error(error)}. Close any program that has it open."
            self._progress.note(refusal)
            return refusal
        return None

    def _why_no_update(self) -> str:
        if self._config.warmup >= max(self._counters.steps, 1):
            return f"Learning starts after {self._config.warmup:,} steps. Train for longer, or lower replay.warmup."
        return "It stopped before its first batch or pool of gradients was full. Train for longer."

    def _network_path(self) -> str:
        share = self._counters.metrics.means()["sparse_share"]  # None until the first update
        is_sparse = self._shared.spec.network_spec.suits_kernels if share is None else share >= 0.5
        return "sparse" if is_sparse else "dense"

    def _result(self, stopped_by: str, steps_per_second: float, started_at: float) -> Run:
        status = self._status()
        self._progress.finish(status)
        if not self._counters.updates:
            self._progress.note(f"Warning: The run made 0 updates, so it has learned nothing. {self._why_no_update()}")
        return Run(
            path=self._folder,
            steps=status.steps,
            frames=status.frames,
            updates=self._counters.updates,
            games=status.games,
            score=self._winning_score if stopped_by == "score" else status.score,
            seconds=time.monotonic() - started_at,
            startup_seconds=(self._first_step_at or time.monotonic()) - started_at,
            steps_per_second=steps_per_second,
            protocol=self._shared.spec.env_spec.protocol,
            network_path=self._network_path(),
            stopped_by=stopped_by,
        )
