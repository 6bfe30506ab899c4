"""Damaged and oversized files get a clear error, quickly and in little memory.

A checksum catches accidents, so these files are also damaged *under* a correct checksum.
"""

import contextlib
import shutil
import time
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import tomli_w
from harness import FIXTURES
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from probes import Delayed

import stampede
from stampede.config.files import read_config_file
from stampede.storage import archive
from stampede.training.resolve import resolve

ODD_VALUES = [None, -1, 0, 10**9, 10**30, 1e308, "", "x" * 10_000, [], [4096] * 8, [[512] * 3] * 8, {}, True]
ODD_ARRAYS = [np.zeros(0, np.float32), np.full(3, np.nan, np.float32), np.full((2, 2), 2**62)]
sharing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], phases=[Phase.generate])


@contextlib.contextmanager
def opened_or_refused():
    """The caps are far above any honest load, and catch only work that grows with a number in the file."""
    process = psutil.Process()
    started = time.process_time()
    before = process.memory_info().rss
    tracemalloc.start()
    try:
        yield
    except stampede.InputError as error:
        assert len(str(error)) < 700
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert max(peak, process.memory_info().rss - before) < 500e6
    assert time.process_time() - started < 60


def places(tree, path=()):
    yield path
    if isinstance(tree, dict | list) and not (path[:1] == ("workers",) and len(path) == 4):  # a role's own values
        for key in tree if isinstance(tree, dict) else range(min(len(tree), 2)):
            yield from places(tree[key], (*path, key))


def damaged(tree, data, values):
    *path, last = data.draw(st.sampled_from(list(places(tree))[1:]))
    parent = tree
    for key in path:
        parent = parent[key]
    if data.draw(st.integers(0, 7)):
        parent[last] = data.draw(st.sampled_from(values))
    else:
        del parent[last]
    return tree


@settings(sharing_a_folder, max_examples=120)
@given(st.data())
def test_policies(data):
    stored = archive.load(FIXTURES / "format-1-pong.safetensors", "policy", 1)
    archive.save(Path("policy"), "policy", 1, damaged(stored, data, ODD_VALUES + ODD_ARRAYS))
    with opened_or_refused():
        stampede.load_policy("policy")


@pytest.mark.slow
@settings(sharing_a_folder, max_examples=40)
@given(
    st.data(), st.sampled_from([("state", "checkpoint")] * 3 + [("replay", "replay"), ("replay-*", "replay segment")])
)
def test_checkpoints(data, part):
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree(FIXTURES / "format-1", "run")
    file = max(Path("run").glob(f"checkpoints/*/{part[0]}.safetensors"))
    archive.save(file, part[1], 1, damaged(archive.load(file, part[1], 1), data, ODD_VALUES + ODD_ARRAYS))
    with opened_or_refused():
        stampede.resume("run", steps=stampede.load_policy("run").card.steps + 8, env=Delayed, progress=False)


@pytest.mark.slow
@settings(sharing_a_folder, max_examples=30)
@given(st.data(), st.booleans())
def test_any_changed_or_missing_byte_of_a_checkpoint_is_noticed(data, is_cut):
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree(FIXTURES / "format-1", "run")
    file = data.draw(st.sampled_from(sorted(Path("run").glob("checkpoints/*/*"))))
    good = file.read_bytes()
    at = data.draw(st.integers(0, len(good) - 1))
    file.write_bytes(good[:at] + (b"" if is_cut else bytes([good[at] ^ 0x80]) + good[at + 1 :]))
    with opened_or_refused(), pytest.raises(stampede.InputError, match="damaged"):
        stampede.resume("run", steps="1M", env=Delayed, progress=False)


@settings(sharing_a_folder, max_examples=120)
@given(st.data())
def test_configs_with_odd_values(pong_run, data):
    values = tomllib.loads((pong_run.path / "config.toml").read_text())
    Path("my.toml").write_text(tomli_w.dumps(damaged(values, data, ODD_VALUES[1:])))
    with opened_or_refused():
        resolve([read_config_file(Path("my.toml"))])


@sharing_a_folder
@given(st.integers(0, 2000), st.binary(max_size=6), st.integers(0, 20))
def test_configs_with_odd_bytes(pong_run, position, noise, dropped):
    good = (pong_run.path / "config.toml").read_bytes()
    Path("my.toml").write_bytes(good[:position] + noise + good[position + dropped :])
    with opened_or_refused():
        resolve([read_config_file(Path("my.toml"))])


@pytest.mark.parametrize("size", [2**26, 2**33])
@pytest.mark.parametrize("name", ["config.toml", "policy.safetensors", "checkpoints/*/state.safetensors"])
def test_oversized_files(name, size):
    shutil.copytree(FIXTURES / "format-1", "run")
    with max(Path("run").glob(name)).open("r+b") as file:
        file.write((size - 8).to_bytes(8, "little"))  # the length of a safetensors header
        file.truncate(size)
    with opened_or_refused(), pytest.raises(stampede.InputError, match=r"larger than|damaged"):
        stampede.load_policy("run")
        stampede.resume("run", steps="1M", env=Delayed)
