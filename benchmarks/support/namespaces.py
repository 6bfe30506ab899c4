"""A real Ray cluster on one Linux machine, with each node in a network namespace. It needs root and iproute2.

The head has no cores of its own; it runs the supervisor and the server. Each host is pinned to one core.
The namespaces are wired only to each other and have no default route, so nothing in them can reach outside.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import psutil

HEAD = "10.77.0.1"
PORT = 6379
ADDRESS = f"{HEAD}:{PORT}"
_MTU = 9000


def _ip(*words: Any) -> None:
    subprocess.run(["ip", *map(str, words)], check=True)


class Cluster:
    """Node 0 is the head. `private` is a folder that hosts cannot see."""

    def __init__(self, hosts: int, private: Path) -> None:
        self._names = [f"stampede-{os.getpid()}-{node}" for node in range(hosts + 1)]
        self._private = private
        self._cleanup = contextlib.ExitStack()
        self._environment = {**os.environ, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._environment["RAY_USAGE_STATS_ENABLED"] = "0"

    def __enter__(self) -> Self:
        with self._cleanup as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ray-"))
            for node, name in enumerate(self._names):
                _ip("netns", "add", name)
                cleanup.callback(_ip, "netns", "delete", name)
                cleanup.callback(self._kill, node)
                _ip("-n", name, "link", "set", "lo", "up")
            self._wire()
            self._start_ray(0, "--head", f"--port={PORT}", "--include-dashboard=false", f"--temp-dir={folder}")
            for node in range(1, len(self._names)):
                self._start_ray(node, f"--address={ADDRESS}")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._cleanup.close()

    def _wire(self) -> None:
        head = self._names[0]
        _ip("-n", head, "link", "add", "name", "wire", "type", "bridge")
        for node, name in list(enumerate(self._names))[1:]:
            _ip("-n", head, "link", "add", f"port{node}", "type", "veth", "peer", "name", "wire", "netns", name)
            _ip("-n", head, "link", "set", f"port{node}", "mtu", _MTU, "master", "wire", "up")
        for node, name in enumerate(self._names):
            _ip("-n", name, "address", "add", f"10.77.0.{node + 1}/24", "dev", "wire")
            _ip("-n", name, "link", "set", "wire", "mtu", _MTU, "up")

    def _start_ray(self, node: int, *flags: str) -> None:
        command = [sys.executable, "-m", "stampede.runtimes.cluster.quiet", "start", *flags]
        command += [f"--node-ip-address=10.77.0.{node + 1}"]
        command += [f"--num-cpus={min(node, 1)}", "--object-store-memory=500000000"]
        if node:
            cores = sorted(os.sched_getaffinity(0))
            hide = 'mount -t tmpfs none "$0" && exec "$@"'
            command = ["taskset", "-c", cores[node % len(cores)], "sh", "-c", hide, self._private, *command]
        with tempfile.TemporaryFile("w+") as log:
            if self.popen(node, *command, stdout=log, stderr=log).wait():
                log.seek(0)
                raise SystemExit(log.read())

    def popen(self, node: int, *command: Any, **options: Any) -> subprocess.Popen:
        words = ["ip", "netns", "exec", self._names[node], *map(str, command)]
        return subprocess.Popen(words, env=self._environment, **options)

    def _kill(self, node: int) -> None:
        for pid in subprocess.check_output(["ip", "netns", "pids", self._names[node]]).split():
            with contextlib.suppress(psutil.Error):
                psutil.Process(int(pid)).kill()
