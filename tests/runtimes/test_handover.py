"""How workers get their job and their shared memory, within the limits of each system."""

import errno
import gc
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from harness import Rig, train
from probes import Delayed

import stampede
from stampede.runtimes.roles import job_for
from stampede.util import handover, spawn
from stampede.util.shared import SharedArrays

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")


def handed_over(value):
    ours, theirs = multiprocessing.Pipe()
    sender = threading.Thread(target=handover.send, args=(ours, value, ours.recv))
    sender.start()
    with ours, theirs:
        received = handover.receive(theirs)
        sender.join()
    return received


def test_memory_is_shared_without_the_temporary_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/nowhere/" + "x" * 74)
    monkeypatch.setattr(socket.socket, "bind", None)
    sent = [SharedArrays({"a": ((2,), np.int64)}) for _ in range(130)]  # more than go in one message
    *received, again = handed_over([*sent, sent[0]])
    for number, each in enumerate(received):
        each["a"][1] = number
    assert [each["a"].tolist() for each in sent] == [[0, number] for number in range(130)]
    assert again is received[0]


def test_ga3c_with_32_workers_needs_few_descriptors(monkeypatch):
    monkeypatch.setattr("stampede.runtimes.state.usable_memory", lambda: 10**12)
    count = psutil.Process().num_fds
    gc.collect()
    before = count()
    job = job_for(Rig(Delayed, "ga3c", {"workers": 32, "actors": 32}, start=False).shared)
    for_memory = count() - before
    for _ in range(32):
        handed_over(job)
    gc.collect()
    assert count() - before <= for_memory < 100  # and three for each process


def test_a_failure_to_send_the_job_is_reported_at_once(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket, "send_fds", refuse)
    with pytest.raises(stampede.TrainingError, match=r"Cannot send worker 0 its work: Too many open files.*ulimit"):
        train(Delayed, "a3c", workers=1, steps=80)


def test_a_worker_that_fails_before_it_has_its_job_says_why(monkeypatch):
    monkeypatch.setattr("stampede.runtimes.base.preloads", lambda config: ["no_such_module"])
    with pytest.raises(stampede.TrainingError, match="No module named 'no_such_module'"):
        train(Delayed, "a3c", workers=1, steps=80)


def test_without_memfd_shared_memory_is_still_no_file_on_disk(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    shared = SharedArrays({"a": ((1,), np.int64)})
    handed_over(shared)["a"][0] = 7
    assert shared["a"][0] == 7
    if sys.platform == "linux":
        target = str(Path(f"/proc/self/fd/{shared.handle}").readlink())
        assert target.startswith("/dev/shm/") and target.endswith("(deleted)")


@pytest.mark.parametrize("ready", [[], [0], [199], [3, 64, 130]])
def test_waiting_on_more_handles_than_windows_allows(ready, monkeypatch):
    waited = []

    def wait(handles, seconds):
        assert len(handles) <= 63
        waited.append(seconds)
        return [handle for handle in handles if handle in ready]

    monkeypatch.setattr(spawn, "wait", wait)
    assert spawn.wait_for_any(range(200), 1) == ready
    assert sum(waited) == (0 if ready else 1)
