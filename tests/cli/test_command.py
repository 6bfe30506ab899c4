"""The command as users type it, good input and bad."""

import json
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from harness import ROOT, assert_refused, command, contents
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import stampede
from stampede.config.base import parse_count
from stampede.config.files import read_config_file
from stampede.config.layers import load_preset, preset_names
from stampede.storage import archive
from stampede.training.resolve import resolve


def test_train_then_eval(capsys):
    flags = "--preset", "A2C", "--steps", "0.1k", "--set", "actors=2", "--set", "atari.frame_cap=200", "--seed", 4
    assert command("train", "ALE/Pong-v5", *flags, "--json") == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    expected = {"steps": 100, "frames": 400, "updates": 10, "games": 2, "network_path": "sparse", "stopped_by": "steps"}
    assert result.items() >= expected.items()
    assert result["seconds"] > result["steps"] / result["steps_per_second"]
    assert result["protocol"] == "classic+sticky=0.25+noops=0+frame_cap=200"
    assert "100 steps" in err.splitlines()[-1]
    assert command("eval", result["run"], "--games", 3, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report.items() >= {"scores": [0, 0, 0], "mean": 0, "ci95": [0, 0], "games": 3, "truncated": 3}.items()
    assert (report["protocol"], report["actions"]) == (result["protocol"], "sample")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pnog", "Did you mean 'pong'?"),
        ("ALE/Brekout-v5", "Did you mean 'breakout'?"),
        ("CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("Pendulum-v1 --preset fast", "Try --preset ppo-control"),
        ("nowhere:make", "Cannot import 'nowhere'"),
        ("probes:Delayd", "Did you mean 'Delayed'?"),
        ("", "Name a game"),
        ("pong --preset a3x", "Did you mean 'a3c'?"),
        ("pong --set optimizer.lrr=1", "Did you mean 'optimizer.lr'?"),
        ("pong --set optimiser.lr=1", "Did you mean 'optimizer.lr'?"),
        ("pong --set gamma=0.9", "Did you mean 'returns.gamma'?"),
        ("pong --preset ppo --set algorithm.epoch=2", "Did you mean 'algorithm.epochs'?"),
        ("pong --set returns.gamma=1.5", "'returns.gamma' cannot be 1.5"),
        ("pong --set optimizer.lr=nan", "finite"),
        ("pong --set optimizer.lr=true", "'optimizer.lr' cannot be"),
        ("pong --set optimizer=3", "table of settings"),
        ("pong --set optimizer.lr", "KEY=VALUE"),
        ("pong --set exploration.mixture=0.5:1:0:9", "sum to 0.5"),
        ("pong --steps lots", "10M"),
        ("pong --steps 0", "'steps' cannot be"),
        ("pong --workers 0", "'workers' cannot be 0"),
        ("pong --runtime local --workers 2", "one process"),
        ("pong --device cuda", "--runtime batched"),
        ("pong --protocol modern", "'classic', 'machado'"),
        ("pong --config missing.toml", "Cannot read 'missing.toml'"),
        ("CartPole-v1 --protocol machado", "not one"),
        ("CartPole-v1 --preset ppo --set replay.capacity=500", "uses no replay"),
        ("CartPole-v1 --preset ppo --set network.dueling=true", "Q values"),
        ("pong --runtime local --set replay.capacity=1e9", "1,000,000,000 transitions needs"),
        ("pong --preset ppo --set actors=4096 --set rollout=10k", "GB of memory"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause, capsys):
    assert_refused(capsys, cause, "train", *arguments.split())
    assert not Path("runs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu(capsys):
    assert_refused(capsys, "no 'cuda' device", "train", "pong", "--preset", "ga3c", "--device", "cuda")


def test_out_is_never_overwritten(pong_run, capsys):
    before = contents(pong_run.path)
    assert_refused(capsys, "already holds a run", "train", "pong", "--out", pong_run.path)
    assert contents(pong_run.path) == before
    Path("notes.txt").write_text("mine")
    for out in "notes.txt", ".":
        assert_refused(capsys, "not an empty folder", "train", "pong", "--out", out)
    assert_refused(capsys, "not a run folder", "resume", ".")


def test_files_that_are_not_policies(probe_run, capsys):
    good = (probe_run.path / "policy.safetensors").read_bytes()
    stored = archive.load(probe_run.path / "policy.safetensors", "policy", 2)
    files = {
        "empty": b"",
        "cut": good[: len(good) // 2],
        "flipped": good[:-9] + bytes([good[-9] ^ 1]) + good[-8:],
        "pickle": pickle.dumps({"weights": 1}),
        "foreign": safetensors.numpy.save({"weight": np.zeros(3)}),
        "checkpoint": next(probe_run.path.glob("checkpoints/*/state.safetensors")).read_bytes(),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    archive.save(Path("misfit"), "policy", 1, {**stored, "weights": {"w": np.zeros(2, np.float32)}})
    for name in *files, "misfit":
        assert_refused(capsys, f"'{name}' is damaged, or is not a Stampede policy", "eval", name)
    archive.save(Path("future"), "policy", 3, stored)
    assert_refused(capsys, "newer Stampede", "eval", "future")
    assert_refused(capsys, "Cannot read 'absent'", "eval", "absent")
    assert_refused(capsys, "'games' cannot be 0", "eval", probe_run.path, "--games", 0)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2500), st.binary(min_size=1, max_size=4))
def test_damage_to_a_header_is_refused_or_harmless(probe_run, position, noise):
    good = (probe_run.path / "policy.safetensors").read_bytes()
    Path("damaged").write_bytes(good[:position] + noise + good[position + len(noise) :])
    try:
        policy = stampede.load_policy("damaged")
    except stampede.InputError:
        return
    torch.testing.assert_close(policy.network.state_dict(), stampede.load_policy(probe_run).network.state_dict())


@pytest.mark.parametrize("text", ["10M", "10m", "1e7", "10_000_000", " 10000k ", 10_000_000, 1e7, "0.01B"])
def test_counts(text):
    assert parse_count(text) == 10_000_000


CONFIG = 'env = "pong"\npreset = "a3c"\nsteps = 10_000_000\n\n[optimizer]\nname = "adam"\nlr = 3e-4\n'


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.upper().replace("PONG", "pong").encode(),
        CONFIG.replace("10_000_000", '"10M"').replace("3e-4", '"3e-4"').encode(),
    ],
    ids=["bom", "utf-16", "upper case", "quoted"],
)
def test_configs_as_people_save_them(content):
    Path("my.toml").write_bytes(content)
    assert resolve([read_config_file(Path("my.toml"))]) == resolve([tomllib.loads(CONFIG)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"steps = 10M", "need quotes"),
        (b"# caf\xe9\nenv = 'pong'", "Save it as UTF-8"),
        (b"seed = 1\nSeed = 2", "given twice"),
        (b"format = 3", "newer Stampede"),
        (b"#" * 2**21, "1 MB"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_configs_that_cannot_be_read(content, cause, capsys):
    Path("my.toml").write_bytes(content)
    assert_refused(capsys, cause, "train", "--config", "my.toml")


def test_flags_win_over_the_file_and_the_file_over_the_preset():
    from_file = {"env": "pong", "preset": "a3c", "seed": 1, "rollout": 9, "atari": {"sticky": 0.1, "stack": 2}}
    config = resolve([from_file, {"seed": 2, "seconds": 5, "atari": {"protocol": "machado"}}])
    assert (config.seed, config.rollout, config.actors, config.steps) == (2, 9, 16, config.horizon)
    assert (config.atari.sticky, config.atari.stack) == (0.25, 2)
    assert resolve([{"env": "pong"}]).steps == load_preset("fast")["steps"]


@pytest.mark.parametrize("workers", [1, 5, 64])
def test_a_papers_preset_keeps_its_actors_and_fast_fills_every_core(workers):
    assert resolve([{"env": "pong", "preset": "a3c", "workers": workers}]).actors == 16
    assert resolve([{"env": "pong", "preset": "fast-gray", "workers": workers}]).actors == max(workers, 8)


def test_printed_presets_are_configs(capsys):
    for name in preset_names():
        assert command("presets", name) == 0
        printed = tomllib.loads(capsys.readouterr().out)
        given = {"env": "pong"}
        assert resolve([printed, given]) == resolve([{**given, "preset": name}])


def test_frames(capsys, monkeypatch):
    assert command("frames", "pong", "--preset", "fast-gray", "--out", "frames.png") == 0
    screen = np.array(Image.open("frames.png"))[150:300, 60:200]
    assert np.median(screen, (0, 1)).tolist() == [144, 72, 17]
    capsys.readouterr()
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert_refused(capsys, 'pip install ".[play]"', "frames", "pong")
    assert_refused(capsys, "must end in .png", "frames", "pong", "--out", "frames.txt")


def test_frames_shows_each_colour_tile_in_its_cell():
    assert command("frames", "pong", "--out", "frames.png") == 0
    cells = np.array(Image.open("frames.png"))[40:376, 1064:1400]
    rows, columns = np.nonzero((cells[80:] == (92, 186, 92)).all(-1))  # the green paddle, below the score
    assert set(columns * 40 // 336) == {35}
    assert 2 <= len(set(rows * 40 // 336)) <= 10


def test_the_live_window_draws_until_it_is_closed(monkeypatch):
    import pygame

    shown = []

    def flip():
        shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        if len(shown) == 3:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.display, "flip", flip)
    assert command("frames", "breakout", "--preset", "fast-gray") == 0
    assert len(shown) == 3
    assert (shown[0] != shown[2]).any()


def test_bench_emulator(capsys):
    assert command("bench", "emulator", "--seconds", 0.05, "--workers", 1, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert min(result["steps_per_second"], result["threads_steps_per_second"]) > 0


def test_bench_network(capsys):
    assert command("bench", "network", "breakout", "--preset", "a3c", "--seconds", 0.01, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["game"], result["path"]) == ("breakout", "sparse")
    assert 0 < result["changed_share"] < 0.1
    assert min(result[key] for key in ("acting", "dense_acting", "learning", "dense_learning")) > 0


def test_bench_scaling(capsys):
    assert (
        command(
            "bench",
            "scaling",
            "--workers",
            1,
            "--seconds",
            0.1,
            *("--set", "replay.warmup=100", "--set", "algorithm.update_every=16", "--set", "optimizer.pool=2"),
        )
        == 0
    )
    workers, steps, speed_up, updates = capsys.readouterr().out.splitlines()[-1].replace(",", "").split()[:4]
    assert (workers, speed_up) == ("1", "1.00")
    assert 20 < int(steps) / int(updates) < 50


@pytest.mark.parametrize("words", ["network CartPole-v1", "network --seconds 0", "scaling --workers 1 --workers 0"])
def test_bench_refuses_what_it_cannot_measure(words):
    assert command("bench", *words.split()) == 2


def test_help_imports_nothing_heavy():
    check = "import sys, stampede.cli; print(*{'torch', 'numba', 'numpy', 'gymnasium'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", check], text=True).strip()


@pytest.mark.slow
def test_hogwild_mnist():
    example = ROOT / "examples" / "hogwild_mnist.py"
    for prefix, count in ("train", 160), ("t10k", 40):
        labels = np.arange(count, dtype=np.uint8) % 2
        images = np.zeros((count, 28, 28), np.uint8)
        images[labels == 0, :14] = images[labels == 1, 14:] = 255
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
    out = subprocess.check_output(
        [sys.executable, example, "--data", ".", "--epochs", "4", "--workers", "2"], text=True
    )
    assert "3,274,634 parameters" in out
    assert [line.split("test accuracy ")[1][:6] for line in out.splitlines()[1:]] == ["100.0%"] * 2
