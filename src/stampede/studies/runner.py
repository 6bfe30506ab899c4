"""Keeps as many of a study's runs going as the cores allow, each in a process of its own, from wherever it stands."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from stampede.envs.process import ScriptSetup
from stampede.studies.folder import StudyFolder
from stampede.studies.trials import Trial, load_code
from stampede.util.errors import InputError, TrainingError
from stampede.util.signals import StopSignals
from stampede.util.spawn import exit_with_parent, spawn

# Runs are polled, because Windows cannot wait on more than 63 of them at once.
_POLL_SECONDS = 0.05


def _finish(trial: Trial, folder: StudyFolder) -> None:
    from stampede.evaluation.api import evaluate
    from stampede.storage.policy_files import read_card
    from stampede.training.api import BudgetSpentError, resume, train

    run = folder.run(trial)
    code = trial.code
    with contextlib.suppress(BudgetSpentError):
        ended = resume(run, **code) if folder.has_begun(trial) else train(settings=trial.settings, out=run, **code)
        if ended.stopped_by == "signal":
            return
    playing = {role: each for role, each in code.items() if role != "algorithm"}
    workers = trial.workers if trial.config.atari else 1
    evaluation = evaluate(run, folder.games_for(trial), seed=trial.seed, workers=workers, **playing)
    folder.write(trial, steps=read_card(run).steps, evaluation=evaluation.as_dict())


def _await_stop(connection: Any) -> None:
    """Windows cannot send a signal that another process may handle, but a process can raise one itself."""
    with contextlib.suppress(EOFError, OSError):
        connection.recv()
        signal.raise_signal(signal.SIGTERM)  # a run that is training saves, and stops


def _serve(connection: Any, log: Path, job: bytes) -> None:
    exit_with_parent()
    threading.Thread(target=_await_stop, args=(connection,), daemon=True).start()
    with log.open("ab") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    trial, folder, setup = pickle.loads(job)
    try:
        setup.put_in_place()
        load_code(trial.config, trial.code)
        setup.put_in_place()  # in the modules that this has imported
        _finish(trial, folder)
    except (InputError, TrainingError) as error:
        folder.write(trial, failure=str(error))
    except Exception:
        folder.write(trial, failure=traceback.format_exc())


class TrialProcess:
    def __init__(self, trial: Trial, folder: StudyFolder, setup: ScriptSetup) -> None:
        job = cloudpickle.dumps((trial, folder, setup))
        self._process, self._connection = spawn(_serve, folder.log(trial), job)

    def ending(self) -> str | None:
        """None while it runs. Afterwards, what to say if it left no record of its own."""
        status = self._process.exitcode
        if status is None:
            return None
        cause = f"was stopped by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return f"It {cause}."

    def stop(self) -> None:
        with contextlib.suppress(OSError):  # it has just ended
            self._connection.send("stop")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()


class Job(Protocol):
    """A trial under way, here or on a cluster."""

    def ending(self) -> str | None: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


def run_trials(
    trials: list[Trial],
    folder: StudyFolder,
    start: Callable[[Trial, StudyFolder, ScriptSetup], Job],
    cores: Callable[[], int],
    note: Callable[[str], None] = lambda text: None,
) -> bool:
    """Return False if a signal cut it short. A trial that fails does not stop the others."""
    setup = ScriptSetup()
    waiting = deque(trials)
    running: dict[Job, Trial] = {}
    done = 0
    is_stopping = False
    with StopSignals() as signals:
        try:
            while running or (waiting and not signals.received):
                free = cores() - sum(trial.workers for trial in running.values())
                if signals.received and not is_stopping:
                    is_stopping = True
                    note("Saving the runs that are under way.")
                    for job in running:
                        job.stop()
                elif waiting and not signals.received and (waiting[0].workers <= free or not running):
                    trial = waiting.popleft()
                    folder.write(trial)
                    running[start(trial, folder, setup)] = trial
                    continue
                time.sleep(_POLL_SECONDS)
                for job in list(running):
                    if (ending := job.ending()) is not None:
                        trial = running.pop(job)
                        job.close()
                        done += 1
                        if not signals.received:
                            note(f"[{done}/{len(trials)}] {_conclude(trial, folder, ending)}")
        finally:
            for job in running:
                job.close()
    return not signals.received


def _conclude(trial: Trial, folder: StudyFolder, ending: str) -> str:
    name = f"{trial.method} on {trial.game}, seed {trial.seed}"
    record = folder.read(trial)
    if "evaluation" in record:
        return f"{name}: {record['evaluation']['mean']:g} after {record['steps']:,} steps"
    if "failure" not in record:
        record["failure"] = f"{ending} Its output is in {folder.log(trial)}."
        folder.write(trial, failure=record["failure"])
    return f"{name} failed: {record['failure'].strip()}"
