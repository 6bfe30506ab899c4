"""The `cluster` runtime on real Ray nodes. It needs Linux, root and iproute2.

Every node is in a network namespace of its own that has no route out, so Ray can reach nothing beyond them.
"""

import json
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from support.command import STAMPEDE, column, set_flags, train
from support.namespaces import ADDRESS, Cluster
from support.script import Row, Rows, run_script

HOSTS = 2


def _launch(cluster: Cluster, out: Path, *flags: Any) -> subprocess.Popen:
    command = *STAMPEDE, "train", *flags, "--runtime", "cluster", "--address", ADDRESS, "--out", out, "--json"
    with out.with_suffix(".log").open("w") as log:
        return cluster.popen(0, *command, stdout=subprocess.PIPE, stderr=log)


def _result(process: subprocess.Popen, out: Path) -> Row:
    printed, _ = process.communicate()
    if process.returncode:
        raise SystemExit(out.with_suffix(".log").read_text())
    return json.loads(printed)


def pong(
    runs: Path,
    preset: str = "fast-gray",
    seed: int = 31,
    steps: str = "600k",
    settings: Sequence[str] = (),
) -> Rows:
    """Pong to 18 on `hogwild` and on `cluster`."""
    flags = "--until-score", 18, "--steps", steps, "--seed", seed
    alone = train("pong", preset, *flags, settings=settings, out=runs / f"hogwild-{seed}")
    out = runs / f"cluster-{seed}"
    with Cluster(HOSTS, runs) as cluster:
        spread = _result(_launch(cluster, out, "pong", "--preset", preset, *flags, *set_flags(settings)), out)
    traffic = {name: median(column(out / "metrics.csv", name)) for name in ("staleness", "bytes_per_step")}
    for runtime, run, rest in ("hogwild", alone, dict.fromkeys(traffic)), ("cluster", spread, traffic):
        yield {
            "runtime": runtime,
            "steps_to_18": run["steps"] if run["stopped_by"] == "score" else None,
            "steps_per_second": run["steps_per_second"],
            "ratio": run["steps_per_second"] / alone["steps_per_second"],
            **rest,
        }


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the nodes are removed
    run_script(__doc__, pong)
