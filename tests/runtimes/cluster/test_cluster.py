"""The cluster runtime on a real Ray, on the loopback interface."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import Rig, assert_all_gone, assert_refused, rows, solves, start, train
from probes import Delayed, Prompt
from recipes import RECIPES
from test_server import DESCENT, SIZE, push

import stampede
from stampede.algorithms.rollout import Rollout
from stampede.config.schedule import Horizon
from stampede.config.schema import Cluster
from stampede.optim.parameters import SharedParameters
from stampede.runtimes.cluster.runtime import connected
from stampede.runtimes.cluster.server import Copy, Rules, Shard
from stampede.runtimes.cluster.sweeper import swept_folder
from stampede.storage.checkpoints import Checkpoints

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="manages processes"),
    pytest.mark.xdist_group("ray"),
]
TWO_HOSTS = {"cluster.host_workers": 1, "cluster.interval": 0.02}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def head():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        port = free_port()
        command = [sys.executable, "-m", "stampede.runtimes.cluster.quiet", "start", "--head", "--block"]
        command += (
            f"--port={port}",
            "--num-cpus=2",
            "--include-dashboard=false",
            f"--temp-dir={folder}",
            "--object-store-memory=200000000",
        )
        environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
        process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        try:
            assert any("Ray runtime started" in line for line in process.stdout)
            process.address = f"127.0.0.1:{port}"
            yield process
        finally:
            for member in process, *process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    member.kill()
            process.communicate()


def saved_parameters(run):
    checkpoints = Checkpoints(run.path)
    return checkpoints.load(checkpoints.find(None))["parameters"]


def test_synchronous_gradients_equal_the_single_process_gradient(head):
    settings = {"actors": 2, "rollout": 12, "optimizer.name": "adam", "optimizer.clip": 0}
    on_two = {**settings, "cluster.host_workers": 1, "cluster.mode": "sync", "cluster.shards": 2}
    run = train(Delayed, "a2c", on_two, runtime="cluster", address=head.address, steps=24)
    assert (run.steps, run.updates) == (24, 1)

    players = Rig(Delayed, "a2c", {**settings, "runtime": "hogwild", "workers": 2})
    rollout = Rollout.join([players.collect(worker) for worker in (0, 1)])
    single = Rig(Delayed, "a2c", settings)
    single.role.learner.pull()
    (loss,) = single.algorithm.losses(rollout)
    loss.backward()
    gradient = single.role.learner.own.gradients
    assert np.abs(gradient).max() > 0.01
    assert saved_parameters(run)["mean"] / (1 - 0.9) == pytest.approx(gradient, abs=1e-6)  # Adam's first mean


def test_a_repeated_push_is_dropped(head):
    state = SharedParameters(np.zeros(SIZE, np.float32), DESCENT, has_target=False).get_state()
    handler = signal.getsignal(signal.SIGTERM)
    with connected(head.address, 0):
        import ray

        assert signal.getsignal(signal.SIGTERM) is handler
        server = ray.remote(Shard).remote(
            Rules(Cluster(mode="async"), DESCENT, Horizon(100), [], False), Copy(state, 0)
        )
        replies = [ray.get(server.push.remote(push(1, number=number))) for number in (1, 1, 2, 2, 1)]
    assert [reply.updates for reply in replies] == [1, 1, 2, 2, 2]
    assert replies[-1].weights == pytest.approx(-2, abs=1e-4)
    assert signal.getsignal(signal.SIGTERM) is handler


def test_reinforce_learns_through_the_server(head):
    settings = {**RECIPES["reinforce"], "cluster.host_workers": 1, "evaluation.every": 3000}
    run = train(Prompt, "reinforce", settings, runtime="cluster", address=head.address, steps=9000)
    last = rows(run.path / "metrics.csv")[-1]
    assert int(last["push_count"]) == run.updates == pytest.approx(run.games / 4, abs=2)
    assert (last["machines"], last["dropped_push_count"]) == ("2", "0")
    assert float(last["staleness"]) > 0
    assert float(last["bytes_per_step"]) > 0
    assert {row["actor"] for row in rows(run.path / "games.csv")} == {str(actor) for actor in range(8)}
    assert rows(run.path / "evaluations.csv")
    assert solves(run, Prompt, runtime="local")


def test_a_run_outlives_a_host_and_the_server_and_resumes_without_the_cluster(head, capsys):
    def titled(title):
        for process in head.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # it may have just ended
                if " ".join(process.cmdline()).startswith(title):
                    return process
        raise LookupError(title)

    def strike():
        while not (Path("run/metrics.csv").exists() and rows("run/metrics.csv")):
            time.sleep(0.05)
        titled("ray::Host").kill()
        titled("ray::Shard").kill()
        while "6" not in {row["actor"][0] for row in rows("run/games.csv")}:  # an actor of the third host
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=strike, daemon=True).start()
    settings = {**RECIPES["fast"], **TWO_HOSTS, "actors": 6, "log.every": 2000}
    run = stampede.train(Delayed, settings=settings, runtime="cluster", address=head.address, seconds=90, out="run")
    notes = capsys.readouterr().err
    assert run.stopped_by == "signal"
    assert "was lost: its process or its machine is gone" in notes
    assert "The parameter server was lost" in notes
    assert saved_parameters(run)["square"].any()
    later = stampede.resume(run, steps=run.steps + 3000, runtime="local", env=Delayed)
    assert "goes on with fresh ones" in capsys.readouterr().err
    assert later.updates > run.updates
    steps = [int(row["steps"]) for row in rows("run/metrics.csv")]
    assert steps == sorted(set(steps))
    assert solves(later, Delayed)


def test_a_wrong_token(head):
    command = [sys.executable, "-m", "stampede", "train", "pong", "--runtime", "cluster", "--address", head.address]
    environment = {**os.environ, "RAY_AUTH_TOKEN": "wrong"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    assert result.returncode == 2
    assert "no token that the cluster" in result.stderr
    assert "Traceback" not in result.stderr
    assert not Path("runs").exists()


def test_a_node_with_another_version(head, monkeypatch):
    monkeypatch.setattr(stampede, "__version__", "0.0.1")
    with pytest.raises(stampede.InputError, match=r"127\.0\.0\.1 has Stampede .* this one has Stampede 0\.0\.1"):
        stampede.train("CartPole-v1", runtime="cluster", address=head.address)
    assert not Path("runs").exists()


def test_addresses_that_lead_nowhere(capsys, monkeypatch):
    cluster = "train", "pong", "--runtime", "cluster"
    assert_refused(capsys, "Nothing answers at", *cluster, "--address", f"127.0.0.1:{free_port()}")
    assert_refused(capsys, "should read HOST:PORT", *cluster, "--address", "ray://head")
    assert_refused(capsys, "Add --runtime cluster", "train", "pong", "--address", "head:6379")
    assert_refused(capsys, "Unknown setting 'address'", *cluster, "--set", "address=head:6379")
    monkeypatch.setitem(sys.modules, "ray", None)
    assert_refused(capsys, 'pip install ".[cluster]"', *cluster)


# Ray's own handler has been known to abort a shutdown that takes more than three seconds.
WITH_A_SLOW_SAVE = """
import time
from stampede import cli
from stampede.storage.checkpoints import Checkpoints
save = Checkpoints.save
Checkpoints.save = lambda *arguments: time.sleep(3.5) or save(*arguments)
cli.main()
"""


def test_sigterm_leaves_a_checkpoint_and_no_ray_process(monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    process, children = start("--runtime", "cluster", "--workers", "1", program=("-c", WITH_A_SLOW_SAVE))
    assert any("raylet" in child.name() for child in children)
    listening = [link for child in children for link in child.net_connections() if link.status == psutil.CONN_LISTEN]
    assert {link.laddr.ip.removeprefix("::ffff:") for link in listening} == {"127.0.0.1"}
    process.terminate()
    out, err = process.communicate(timeout=60)
    result = json.loads(out)
    assert (process.returncode, result["stopped_by"]) == (0, "signal")
    assert "Traceback" not in err
    assert Path(f"run/checkpoints/step-{result['steps']:010d}/state.safetensors").exists()
    assert_all_gone(children)


def test_what_a_private_ray_leaves_behind_is_swept_away():
    with swept_folder() as folder, Path(folder, "agent.log").open("w") as log:
        agent, reader = (
            subprocess.Popen([title, "60"], executable="sleep", stdout=log) for title in ("ray::Agent", "tail")
        )
    assert agent.wait(10) == -signal.SIGKILL
    assert reader.poll() is None
    assert not Path(folder).exists()
    reader.kill()
    reader.wait()
