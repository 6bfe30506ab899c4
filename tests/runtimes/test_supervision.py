"""Failing workers and clean stops, with real processes."""

import contextlib
import functools
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from harness import Rig, assert_all_gone, start, train
from probes import Faulty

import stampede
from stampede.kernels.compiler import kernel
from stampede.runtimes.processes import ProcessGroup
from stampede.util import machine

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")]


def workers():
    """All processes below this one, but for multiprocessing's own helpers."""
    family = psutil.Process()
    helpers = [child for child in family.children() if "spawn_main" not in " ".join(child.cmdline())]
    return [child for child in family.children(recursive=True) if child not in helpers]


@pytest.mark.parametrize(
    ("fault", "preset", "explanation"),
    [
        ("raise", "ga3c", r"(?s)Worker \d failed.*probes.py.*ZeroDivisionError: the probe broke"),
        ("die", "a3c", r"Worker \d was killed by SIGKILL"),
        ("hang", "a3c", r"Worker \d has done nothing for \d+ s"),
        ("nan", "a3c", r"(?s)gave the reward nan.*last good checkpoint"),
    ],
)
def test_a_failing_worker_ends_the_run_and_says_why(fault, preset, explanation):
    settings = {"actors": 2, "patience": 3 if fault == "hang" else 100, "checkpoints.steps": 10}
    with pytest.raises(stampede.TrainingError, match=explanation):
        train(functools.partial(Faulty, fault), preset, settings, workers=2 if fault != "nan" else 1, out="run")
    assert not workers()


@pytest.mark.parametrize(
    ("stop", "preset"), [(signal.SIGINT, "fast"), (signal.SIGTERM, "ga3c"), (signal.SIGTERM, "a2c")]
)
def test_a_signal_to_the_whole_group_leaves_a_checkpoint_and_nothing_else(stop, preset):
    process, children = start("--preset", preset)
    os.killpg(process.pid, stop)
    out, err = process.communicate(timeout=60)
    result = json.loads(out)
    assert (process.returncode, result["stopped_by"]) == (0, "signal")
    assert "Traceback" not in err
    assert "\x1b" not in err
    assert Path(f"run/checkpoints/step-{result['steps']:010d}/state.safetensors").exists()
    assert_all_gone(children)


def test_a_killed_parent_leaves_no_orphans():
    process, children = start("--workers", "2")
    assert len(children) >= 2
    if sys.platform == "linux":
        mapped = [region.path for child in children for region in child.memory_maps() if "stampede-" in region.path]
        assert any(path.startswith("/memfd:") for path in mapped)
        assert not any(path.startswith("/dev/shm") for path in mapped)
    process.kill()
    process.communicate(timeout=60)
    assert_all_gone(children)


def test_a_script_needs_no_main_guard_and_may_define_its_environment():
    script = """
import gymnasium, stampede
from gymnasium.envs.classic_control import CartPoleEnv
class Noisy(CartPoleEnv):
    pass
print("started")
gymnasium.register("Noisy-v0", Noisy)
print(stampede.train("Noisy-v0", preset="a3c", workers=1, steps=80, progress=False).steps)
"""
    Path("script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["started", "80"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": "1000"}),
        (
            "3:cpu,cpuacct:/\n2:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_container_limits(membership, files, monkeypatch):
    for name, text in {"membership": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", Path())
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.usable_cores(), machine.usable_memory()) == (2, 1000)


def test_a_run_whose_processes_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("stampede.runtimes.state.usable_memory", lambda: 10**9)
    with pytest.raises(stampede.InputError, match=r"need 4.3 GB of memory, and 1.0 GB is free. Lower workers"):
        Rig("CartPole-v1", "a3c", {"workers": 16})


def test_memory_that_early_workers_have_taken_is_not_counted_twice(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=300, shared=100))
    with contextlib.closing(ProcessGroup(2, ["json"])):
        assert machine.usable_memory() == 1400
    assert machine.usable_memory() == 1000


def test_kernels_compile_where_no_cache_can_be_written():
    scope = {}
    exec("def double(number): return 2 * number", scope)  # numba finds no folder for code without a file
    assert kernel(scope["double"])(21) == 42


USES_A_KERNEL = """
from stampede.kernels.compiler import on_first_compilation
from stampede.kernels.outer import outer
with on_first_compilation(lambda: print("compiled")):
    print(outer(1), outer(1.5))
"""


def test_cached_kernels_are_used_until_a_file_that_they_import_changes():
    folder = Path("stampede/kernels")
    folder.mkdir(parents=True)
    Path("stampede/__init__.py").touch()
    shutil.copy(inspect.getfile(kernel), folder)
    shutil.copytree(Path(inspect.getfile(kernel)).parents[1] / "util", "stampede/util")
    head = "from stampede.kernels.compiler import inlined, kernel\n"
    (folder / "outer.py").write_text(head + "from .inner import inner\n@kernel\ndef outer(x): return inner(x)")

    def output(factor):
        (folder / "inner.py").write_text(head + f"@inlined\ndef inner(x): return {factor} * x")
        return subprocess.check_output([sys.executable, "-B", "-c", USES_A_KERNEL], text=True)

    assert [output(2), output(2), output(4)] == ["compiled\n2 3.0\n", "2 3.0\n", "compiled\n4 6.0\n"]
