import importlib
import json
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import ROOT

from stampede import InputError

sys.path.append(str(ROOT / "benchmarks"))
import compare
import reproductions
import screen
from support import command
from support.script import run_script

WRITER = runpy.run_path(str(ROOT / "docs" / "write_benchmarks.py"))

DESIGN = screen.Design.read(
    {
        "games": ["pong", "boxing"],
        "runs_of_each_game": 4,
        "seconds": 0.2,
        "settings": {"actors": 1},
        "factors": [[{"rollout": 4}, {"rollout": 8}], [{"returns.gamma": 0.9}, {"returns": {"gamma": 0.99}}]],
    }
)


def test_a_screen_finds_effects_that_were_planted():
    """The longer rollout doubles 1 + the per cent of human, and γ halves the steps."""
    rows = []
    for job in DESIGN.jobs():
        random, human, per_cent = {"pong": (-20.7, 14.6, 10), "boxing": (0.1, 12.1, 50)}[job["game"]]
        score = random + (human - random) * (per_cent * job["varied"]["rollout"] / 4 - 1) / 100
        rows.append({"job": job, "score": score, "steps": 500 if job["varied"]["returns.gamma"] > 0.9 else 1000})
    assert np.exp(screen.fit(DESIGN, rows)) == pytest.approx(np.array([[2, 1, 1], [1, 1, 0.5]]))
    with pytest.raises(InputError, match="Only 4 of 8"):
        screen.fit(DESIGN, rows[:4])


def test_a_screen_resumes_and_two_of_them_share_the_jobs():
    def interrupted(job):
        if job["seed"] == 2:
            raise KeyboardInterrupt
        return {}

    def start_another(job):
        screen.run_design(DESIGN, results, lambda job: {})
        return {}

    results = Path("rows.jsonl")
    with pytest.raises(KeyboardInterrupt):
        screen.run_design(DESIGN, results, interrupted)
    screen.run_design(DESIGN, results, start_another)
    assert [row["job"]["seed"] for row in screen.read_rows(results)] == [0, 1, 3, 4, 5, 6, 7, 2]


@pytest.mark.slow
def test_a_screens_run_trains_and_is_scored():
    row = screen.measure(DESIGN.jobs()[0])
    assert row["steps"] > 0
    assert -21 <= row["score"] < -15


def test_the_page_is_current_and_shows_every_result():
    text = WRITER["PAGE"].read_text(encoding="utf-8")
    assert WRITER["page"]() == text
    assert not [file.name for file in WRITER["RESULTS"].glob("*.json") if f"<!-- table: {file.stem} -->" not in text]


def test_a_run_that_never_reached_the_score_counts_as_the_worst():
    row = {"seed": 1, "steps": 10, "seconds": 1, "bare_steps_per_second": 1, "startup_seconds": 2}
    result = {"machine": "m", "commit": "c", "command": "x", "rows": [{**row, "cost": c} for c in (1e3, None, 5e3)]}
    assert "| Median | 10 | 1 | 1 | 5k | 2.0 |" in WRITER["table"]("pong", result)


def test_every_table_names_a_measurement_that_exists():
    for file in WRITER["RESULTS"].glob("*.json"):
        script, measurement, *_ = json.loads(file.read_text(encoding="utf-8"))["command"].split()
        if sys.platform == "linux" or script != "cluster.py":
            assert hasattr(importlib.import_module(script.removesuffix(".py")), measurement.replace("-", "_"))


def test_a_result_holds_no_path_of_its_machine(monkeypatch, tmp_path):
    def counting(source: Path, runs: Path, seed: int = 1):
        yield {"seed": seed}

    out = tmp_path / "result.json"
    words = ["counting", f"{tmp_path}/demos/", "--seed", "2", "--runs", str(tmp_path), "--out", str(out)]
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "count.py"), *words])
    run_script(None, counting)
    assert json.loads(out.read_text(encoding="utf-8"))["command"] == "count.py counting SOURCE --seed 2"


def test_two_trees_swap_places_in_every_round(monkeypatch, tmp_path):
    (tmp_path / "old" / "src" / "stampede").mkdir(parents=True)
    order = []

    def speed(source, *_):
        order.append("this" if source == ROOT / "src" else "other")
        return [10, 4, 5, 90, 20, 100][len(order) - 1]

    monkeypatch.setattr(compare, "_call", speed)
    (row,) = compare.training("old", tmp_path, ["fast"], rounds=3, settings=["runtime=local"])
    assert order == ["this", "other", "other", "this", "this", "other"]
    assert (row["this"], row["other"], row["speed_ratio"]) == (20, 5, 4)


def test_ray_is_refused_unless_loopback_is_the_only_interface(monkeypatch):
    interfaces = {"lo": SimpleNamespace(isup=True), "eth0": SimpleNamespace(isup=False)}
    monkeypatch.setattr(command.psutil, "net_if_stats", lambda: interfaces)
    command.check_ray_stays_here("fast", {"runtime": "cluster"})
    interfaces["eth0"].isup = True
    command.check_ray_stays_here("fast", {})
    with pytest.raises(InputError, match="only loopback"):
        command.check_ray_stays_here("fast", {"runtime": "cluster"})


@pytest.mark.slow
def test_a_reproduction_is_what_its_command_trains_and_is_recorded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(reproductions, "EVALUATION_GAMES", 2)
    settings = ("runtime", "local"), ("actors", 1), ("atari.frame_cap", 200)
    plan = reproductions.Reproduction("a3c", "pong", "200", 5, "dopamine", settings, seeds=(3,))
    results = tmp_path / "rows.jsonl"
    for _ in range(2):  # the second finds the run finished
        reproductions.reproduce("tiny", plan, tmp_path, results)
    (row,) = reproductions.read_rows(results)
    assert (row["name"], row["steps"], len(row["curve"])) == ("tiny", 200, 3)
    assert row["protocol"] == "dopamine+frame_cap=200"
    assert command.stampede(*shlex.split(row["command"])[1:], "--out", tmp_path / "typed")["score"] == row["last_games"]
    assert (tmp_path / "typed" / "config.toml").read_text() == (tmp_path / "tiny-3" / "config.toml").read_text()


def test_a_reproduction_that_reached_its_score_trains_no_further(tmp_path, monkeypatch):
    monkeypatch.setattr(reproductions, "EVALUATION_GAMES", 2)
    settings = ("runtime", "local"), ("actors", 1), ("atari.frame_cap", 200)
    plan = reproductions.Reproduction("a3c", "pong", "5000", -21, settings=settings)
    results = tmp_path / "rows.jsonl"
    reproductions.reproduce("tiny", plan, tmp_path, results)
    (first,) = reproductions.read_rows(results)
    reproductions.reproduce("tiny", plan, tmp_path, results)
    assert first["steps"] < 5000
    assert reproductions.read_rows(results) == [first]
