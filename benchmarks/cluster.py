"""The `cluster` runtime on real Ray nodes in network namespaces: speed, delay, REINFORCE, faults and scale."""

import argparse
import csv
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from common import header, row, train, verdict
from namespaces import ADDRESS, Cluster

HERE = Path(__file__).resolve().parent


def launch(cluster: Cluster, out: Path, *flags: Any, program: tuple[Any, ...] = ("-m", "stampede")) -> Any:
    command = sys.executable, *program, "train", *flags, "--runtime", "cluster", "--address", ADDRESS
    with out.with_suffix(".log").open("w") as log:
        return cluster.popen(0, *command, "--out", out, "--json", stdout=subprocess.PIPE, stderr=log)


def result_of(process: subprocess.Popen, out: Path) -> dict[str, Any]:
    printed, _ = process.communicate()
    if process.returncode:
        raise SystemExit(out.with_suffix(".log").read_text())
    return json.loads(printed)


def column(run: Path, name: str) -> list[float]:
    if not (run / "metrics.csv").exists():
        return []
    with (run / "metrics.csv").open() as file:
        return [float(line[name]) for line in csv.DictReader(file) if line[name]]


def pong(options: argparse.Namespace) -> None:
    """The two take turns, so that a machine whose speed drifts slows both alike."""
    header("Seed", "Runtime", "Reached 18", "Steps", "Steps/s", "Staleness", "Bytes a step")
    runs: dict[str, list[dict[str, Any]]] = {"hogwild": [], "cluster": []}
    for seed in options.seeds:
        flags, out = ("--until-score", 18, "--steps", "600k", "--seed", seed), options.out / f"cluster-{seed}"
        with Cluster(2, options.out) as cluster:
            runs["cluster"].append(result_of(launch(cluster, out, "pong", *flags), out))
        runs["hogwild"].append(train("pong", *flags, out=options.out / f"hogwild-{seed}"))
        traffic = f"{median(column(out, 'staleness')):.1f}", f"{median(column(out, 'bytes_per_step')):,.0f}"
        for runtime, rest in ("hogwild", ("", "")), ("cluster", traffic):
            run = runs[runtime][-1]
            reached = "yes" if run["stopped_by"] == "score" else "no"
            row(seed, f"`{runtime}`", reached, f"{run['steps']:,}", f"{run['steps_per_second']:,.0f}", *rest)
    steps, speeds = (
        [median(run[key] for run in runs[runtime]) for runtime in runs] for key in ("steps", "steps_per_second")
    )
    verdict("\nSteps to 18, cluster ÷ hogwild", steps[1] / steps[0], most=1.5)
    verdict("Steps/s, cluster ÷ hogwild", speeds[1] / speeds[0], least=0.7)


def delay(options: argparse.Namespace) -> None:
    flags, out = ("--seconds", options.seconds), options.out / "delayed"
    baseline = train("pong", *flags)["steps_per_second"]
    with Cluster(2, options.out, delay=0.010) as cluster:
        assert cluster.delay_line is not None
        before, run = sum(cluster.delay_line.cpu_times()[:2]), result_of(launch(cluster, out, "pong", *flags), out)
        share = (sum(cluster.delay_line.cpu_times()[:2]) - before) / options.seconds / psutil.cpu_count()
    print(
        f"With 10 ms each way: {run['steps_per_second']:,.0f} steps/s against {baseline:,.0f}, staleness "
        f"{median(column(out, 'staleness')):.1f}. The delay line took {share:.1%} of the machine."
    )
    verdict("Steps/s with delay ÷ hogwild", run["steps_per_second"] / baseline, least=0.5)


def reinforce(options: argparse.Namespace) -> None:
    with Cluster(2, options.out) as cluster:
        out, flags = options.out / "reinforce", ("--preset", "reinforce", "--until-score", 475, "--steps", "3M")
        run = result_of(launch(cluster, out, "CartPole-v1", *flags), out)
        print(f"CartPole-v1: {run['steps']:,} steps, {run['updates']} updates, {run['seconds']:.0f} s")
        verdict("CartPole-v1 score", run["score"], least=475)
        out, flags = options.out / "reinforce-pong", ("--preset", "reinforce-pong", "--steps", options.pong_steps)
        run = result_of(launch(cluster, out, "pong", *flags), out)
    rewards = column(out, "running_reward")
    quarters = [rewards[len(rewards) * quarter // 4 - 1] for quarter in (1, 2, 3, 4)]
    print(f"Pong: {run['games']} games; running reward by quarter", ", ".join(f"{each:.2f}" for each in quarters))
    verdict("Rise of the running reward from the first quarter", quarters[-1] - quarters[0], least=0.5)


def _kill_a_host(cluster: Cluster) -> None:
    assert cluster.kill(2)
    time.sleep(3)
    cluster.start_host(2)


def _cut_a_link(cluster: Cluster) -> None:
    cluster.set_link(2, is_whole=False)
    time.sleep(20)
    cluster.set_link(2, is_whole=True)


def _kill_the_server(cluster: Cluster) -> None:
    assert cluster.kill(0, "ray::AuditedShard")


FAULTS: dict[str, tuple[Callable[[Cluster], None], int]] = {
    "Kill a host, and start it again": (_kill_a_host, 70_000),
    "Cut a link for 20 s": (_cut_a_link, 70_000),
    "Kill the server": (_kill_the_server, 40_000),
}


def faults(options: argparse.Namespace) -> None:
    header("Fault", "Budget", "Steps", "Pushes applied", "Twice", "Hosts at the end", "Seconds of learning lost")
    for number, (name, (strike, budget)) in enumerate(FAULTS.items()):
        out, ledger = options.out / f"fault-{number}", options.out / f"fault-{number}.ledger"
        with Cluster(2, options.out) as cluster:
            flags = "pong", "--steps", budget, "--set", "log.every=2000"
            process = launch(cluster, out, *flags, program=(HERE / "audited_server.py", ledger))
            while process.poll() is None and max(column(out, "steps"), default=0) < 10_000:
                time.sleep(0.2)
            strike(cluster)
            run = result_of(process, out)
        applied = Counter(ledger.read_text().splitlines())
        lost = sum(map(int, re.findall(r"(\d+) s ago", out.with_suffix(".log").read_text())))
        twice, hosts = applied.total() - len(applied), f"{column(out, 'machines')[-1]:.0f}"
        row(name, f"{budget:,}", f"{run['steps']:,}", len(applied), twice, hosts, lost)


def scale(options: argparse.Namespace) -> None:
    """One server, pushed to as fast as two hosts can. The table is a model built on that measurement."""
    with Cluster(2, options.out) as cluster:
        process = cluster.popen(0, sys.executable, HERE / "server_load.py", ADDRESS, stdout=subprocess.PIPE)
        load = json.loads(process.communicate()[0])
    size, capacity = load["bytes_each_way"], load["pushes_per_second"]
    print(
        f"Measured: {capacity:.0f} pushes/s, {2 * size * capacity / 1e6:.0f} MB/s in and out, with the senders on the "
        f"same cores; {1000 * load['head_seconds_per_push']:.1f} ms of the head's processor a push."
    )
    limits = {"one core": 1 / load["head_seconds_per_push"], "1 Gbit/s": 125e6 / size, "10 Gbit/s": 1250e6 / size}
    header("Model: workers", "Cores a machine", "Pushes/s wanted", *(f"Load on {name}" for name in limits))
    for workers in 16, 64, 256:
        for cores in 1, 16:
            wanted = workers / cores / 0.25  # the default interval
            row(workers, cores, f"{wanted:.0f}", *(f"{wanted / limit:.0%}" for limit in limits.values()))


def main() -> None:
    parts = {part.__name__: part for part in (pong, delay, reinforce, faults, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=30, help="of each run of `delay`")
    parser.add_argument("--pong-steps", default="1M", help="for `reinforce-pong`")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
