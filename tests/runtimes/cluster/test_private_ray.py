"""A Ray that Stampede starts stays on the machine, and lasts until the last save."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from harness import assert_all_gone, rows

from stampede.runtimes.cluster.runtime import _in_own_process_group

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="manages processes"),
    pytest.mark.xdist_group("ray"),
]

STRACE = "strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", "trace"
DESTINATION = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')
DNS_PORT = 53
# Without a network Ray gives up on 8.8.8.8 before it makes a socket, so only this warning shows the attempt.
ADDRESS_PROBE = "Failed to determine local IP"

# The pause gives Ray time to die, if a signal has reached it.
LISTING_PROCESSES_AT_EACH_SAVE = """
import pathlib, time, psutil
from stampede import cli
from stampede.storage.checkpoints import Checkpoints
save = Checkpoints.save
def listing_save(*arguments):
    time.sleep(1)
    living = [str(child.pid) for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    pathlib.Path("living").write_text(" ".join(living))
    return save(*arguments)
Checkpoints.save = listing_save
cli.main()
"""


def can_trace():
    """Only where no attempt could get out."""
    is_offline = sys.platform == "linux" and [name for _, name in socket.if_nameindex()] == ["lo"]
    return is_offline and bool(shutil.which("strace"))


def destinations(trace):
    return {(host.removeprefix("::ffff:"), int(port)) for port, host in DESTINATION.findall(trace)}


def outside(trace):
    """A name server on this machine counts, because it passes questions on."""
    found = destinations(trace)
    return {(host, port) for host, port in found if port == DNS_PORT or not ipaddress.ip_address(host).is_loopback}


def without_proxies(environment):
    """A proxy on this machine would hide where a request goes."""
    return {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}


def logs_in(folder):
    return "".join(file.read_text(errors="replace") for file in Path(folder).iterdir() if file.is_file())


def assert_stayed_on_the_machine(output):
    trace = Path("trace").read_text()
    assert destinations(trace), "strace did not even see Ray's processes talk to each other"
    assert outside(trace) == set()
    assert ADDRESS_PROBE not in output


def test_the_reading_of_a_trace():
    trace = """
    7 connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16) = -1 ENETUNREACH
    7 connect(3, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("127.0.0.53")}, 16) = 0
    7 connect(3, {sa_family=AF_INET, sin_port=htons(6379), sin_addr=inet_addr("127.0.0.1")}, 16) = 0
    8 connect(4, {sa_family=AF_INET6, sin6_port=htons(9), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "2001:db8::1", &
    8 connect(4, {sa_family=AF_INET6, sin6_port=htons(9), inet_pton(AF_INET6, "::ffff:127.0.0.1", &sin6_addr)}, 28) = 0
    8 connect(5, {sa_family=AF_UNIX, sun_path="/tmp/raylet"}, 110) = 0
    """
    assert outside(trace) == {("192.0.2.1", 80), ("127.0.0.53", 53), ("2001:db8::1", 9)}


@contextlib.contextmanager
def running(*command, environment):
    process = psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.Error):
            for member in *process.children(recursive=True), process:
                with contextlib.suppress(psutil.Error):
                    member.kill()
        process.communicate()


@pytest.mark.skipif(not can_trace(), reason="needs strace, and a network namespace that has only loopback")
def test_a_quiet_head_contacts_nothing_outside():
    environment = {**without_proxies(os.environ), "PYTHONUNBUFFERED": "1"}
    join = "from stampede.runtimes.cluster.runtime import connected\nwith connected('127.0.0.1:6390', 0): pass"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        head = "stampede.runtimes.cluster.quiet start --head --port=6390 --num-cpus=0 --object-store-memory=80000000"
        script = f'"$0" -m {head} --temp-dir={folder} && "$0" -c "$1" && echo Joined; echo Ended; exec sleep 600'
        with running(*STRACE, "sh", "-c", f"exec 2>&1; {script}", sys.executable, join, environment=environment) as run:
            output = "".join(iter(lambda: run.stdout.readline() or "Ended\n", "Ended\n"))
            # Ray's processes have lost their parent by now, and are known by their tracer.
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error, OSError):
                    if f"TracerPid:\t{run.pid}\n" in Path(f"/proc/{process.pid}/status").read_text():
                        process.kill()
            run.wait(30)
        logs = logs_in(Path(folder, "session_latest", "logs"))
    assert "Joined" in output
    assert_stayed_on_the_machine(output + logs)


def test_a_private_ray_stays_on_the_machine_and_outlives_signals_to_the_group():
    """One run shows both, because Ray takes long to start."""
    environment = {name: value for name, value in without_proxies(os.environ).items() if not name.startswith("RAY_")}
    environment["RAY_AUTH_TOKEN"] = os.environ["RAY_AUTH_TOKEN"]
    tracer = (*STRACE, "setsid") if can_trace() else ()
    arguments = "train", "CartPole-v1", "--runtime", "cluster", "--workers", "1", "--out", "run", "--json"
    program = sys.executable, "-c", LISTING_PROCESSES_AT_EACH_SAVE
    with running(*tracer, *program, *arguments, environment=environment) as process:
        while not (Path("run/games.csv").exists() and len(rows("run/games.csv")) > 5):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        owner = process.children()[0] if tracer else process
        children = owner.children(recursive=True)
        (raylet,) = (child for child in children if child.name() == "raylet")
        (folder,) = (word.partition("=")[2] for word in raylet.cmdline() if word.startswith("--log_dir="))
        logs = logs_in(folder)
        services = {str(child.pid) for child in owner.children()}
        played = int(rows("run/games.csv")[-1]["steps"])
        os.killpg(owner.pid, signal.SIGINT)
        os.killpg(owner.pid, signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    result = json.loads(out)
    assert result["stopped_by"] == "signal"
    assert result["steps"] >= played
    assert services <= set(Path("living").read_text().split())
    assert Path(f"run/checkpoints/step-{result['steps']:010d}/state.safetensors").exists()
    assert_all_gone(children)
    if tracer:
        assert_stayed_on_the_machine(err + logs)


@pytest.mark.skipif(os.name != "posix", reason="process groups are POSIX's")
def test_the_reaper_that_ray_starts_on_macos_leaves_us_in_our_process_group(monkeypatch):
    from ray._private import services

    moves = []
    monkeypatch.setattr(os, "setpgrp", lambda: moves.append("moved"))
    monkeypatch.setattr(services, "start_ray_process", lambda *_, **__: "reaper")
    with _in_own_process_group():
        assert services.start_reaper() == "reaper"
    assert not moves
    services.start_reaper()
    assert moves
