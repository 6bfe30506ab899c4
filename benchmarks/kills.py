"""Kill runs without warning, at random moments and in the middle of saves. Each must resume, and leave nothing."""

import argparse
import contextlib
import csv
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from common import header, row, stampede, usable_cores, verdict

# Each runtime's run, and its share of the kills. A cluster replaces lost workers, so there the command is killed.
RUNS = {"local": ("fast", 0.3), "hogwild": ("fast", 0.3), "batched": ("dqn-fast", 0.3), "cluster": ("fast", 0.1)}
SETTINGS = "checkpoints.seconds=0.3", "replay.warmup=100", "log.every=200"


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def checkpoints(run: Path) -> set[Path]:
    return set(run.glob("checkpoints/step-*"))


def is_saving(run: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(run.glob("checkpoints/.partial")) or any(run.glob("checkpoints/*/.*.partial"))
    return True


def kill_once(arguments: list[str], run: Path, may_kill_a_worker: bool, dice: random.Random) -> Counter[str]:
    """The run counts as having started, or resumed, once it has written a new checkpoint."""
    earlier, command = checkpoints(run), [sys.executable, "-m", "stampede", *arguments]
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while checkpoints(run) <= earlier:
            if process.poll() is not None:
                log.seek(0)
                raise SystemExit(f"{run} did not resume:\n{log.read()}")
            time.sleep(0.02)
    children = process.children(recursive=True)
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    time.sleep(dice.uniform(0, 0.7))
    if dice.random() < 0.5:
        while not is_saving(run):
            time.sleep(0.001)
    victim = dice.choice([process, *workers] if may_kill_a_worker else [process])
    was_saving = is_saving(run)
    victim.kill()
    process.wait(30)
    deadline = time.monotonic() + 30
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return Counter(kills=1, workers=victim is not process, saving=was_saving, left=sum(map(is_running, children)))


def ordeal(runtime: str, kills: int, folder: Path, seed: int) -> Counter[str]:
    run, dice, totals = folder / runtime, random.Random(f"{runtime} {seed}"), Counter[str]()
    arguments = ["train", "pong", "--preset", RUNS[runtime][0], "--runtime", runtime, "--out", str(run)]
    arguments += [word for setting in SETTINGS for word in ("--set", setting)]
    for _ in range(kills):
        totals.update(kill_once(arguments, run, runtime != "cluster", dice))
        arguments = ["resume", str(run)]
    stampede("resume", run, "--seconds", 1)
    with (run / "metrics.csv").open() as file:
        steps = [int(line["steps"]) for line in csv.DictReader(file)]
    assert steps == sorted(set(steps)), f"{run} has repeated rows"
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=RUNS, nargs="+", default=list(RUNS))
    options = parser.parse_args()
    segments = set(Path("/dev/shm").glob("*"))
    header("Runtime", "Kills, each resumed", "Of a worker", "During a save", "Processes left")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(usable_cores()) as pool:
        found = {
            runtime: pool.submit(ordeal, runtime, round(RUNS[runtime][1] * options.kills), Path(scratch), options.seed)
            for runtime in options.only
        }
        for runtime, totals in found.items():
            row(f"`{runtime}`", *(int(totals.result()[key]) for key in ("kills", "workers", "saving", "left")))
    verdict("\nProcesses left", sum(totals.result()["left"] for totals in found.values()), most=0)
    verdict("Segments left", len(set(Path("/dev/shm").glob("*")) - segments), most=0)


if __name__ == "__main__":
    main()
