import functools
import importlib
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import ROOT

from stampede import InputError, load_policy
from stampede.config.atari import PROTOCOLS

sys.path.append(str(ROOT / "benchmarks"))
import compare
import reproductions
import suite
from support import agents, command
from support.script import run_script

WRITER = runpy.run_path(str(ROOT / "docs" / "write_benchmarks.py"))

QUEUE = """
[[job]]
recipe = "a"
settings = { returns = { gamma = 0.9 } }
mode = "screen"
minutes = 2
games = ["atari-3-val", "pong", "assault"]
"""
GAMES = ["assault", "ms_pacman", "yars_revenge", "pong"]


@pytest.fixture
def queue(tmp_path):
    (tmp_path / "queue.toml").write_text(QUEUE)
    return tmp_path / "queue.toml"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results" / "rows.jsonl"


def games_in(results):
    return [row["game"] for row in suite.read_rows(results)]


@pytest.mark.parametrize(
    ("name", "hns", "exponent"),
    [
        ("atari-3", [9, 99, 999], 0.3706 + 2 * 0.5133 + 3 * 0.1015),
        ("atari-3-val", [99, -50, 9], 2 * 0.3353 + 0.1916),
        ("atari-5", [9, 99, 0, 999, 9999], 0.3820 + 2 * 0.0679 + 3 * 0.1241 + 4 * 0.0805),
    ],
)
def test_a_suites_score(name, hns, exponent):
    scores = dict(zip(sorted(suite.SUITES[name]), hns, strict=True))
    assert suite.suite_score(name, scores) == pytest.approx(10**exponent - 1)


def test_raw_scores_become_per_cent():
    assert suite.hns_of("battle_zone", 19_000) == pytest.approx(100 * (19_000 - 2360) / (37_187.5 - 2360))


def test_the_curve_and_its_second_half():
    games = [(0.1, 1), (0.4, 3), (4.9, 100), (5.0, 10), (10.0, 20)]
    assert suite.training_curve(games, 10) == [[0.25, 2, 2], [4.75, 100, 1], [5.25, 10, 1], [9.75, 20, 1]]
    assert suite.second_half(games, 10) == 15
    assert suite.second_half(games[:3], 10) is None


def test_the_processor_clock_follows_the_emulators_speed_and_leaves_out_its_probes():
    clock = suite.ProcessorClock(iter([3500, 7000]).__next__, iter([60, 65, 95, 100]).__next__)
    assert [clock(), clock()] == [0.5, 1.0]


def test_the_report_compares_only_complete_seeds():
    recipe = {"recipe": "a", "preset": "fast", "settings": {}, "mode": "screen", "budget": 2, "commit": "c"}
    scores = {1: [9, 9, 9, 99], 2: [99, 99, 99, 99], 3: [999, 999, 999, None], 4: [0]}
    rows = [
        {**recipe, "game": game, "seed": seed, "hns": hns, "second_half": hns, "steps": 1000}
        for seed, each in scores.items()
        for game, hns in zip(GAMES, each, strict=False)
    ]
    first, other = suite.report([*rows, {**rows[0], "settings": {"actors": 2}}])
    assert first["suites"].keys() == {"atari-3-val"}
    assert first["suites"]["atari-3-val"]["median"] == pytest.approx(10 ** (2 * 0.9505) - 1)
    assert first["mean_log_hns"] == {"mean": 1.625, "seeds": {1: 1.25, 2: 2}}
    assert "99.0 / 99.0 / none" in suite.report_text(first)
    assert not other["suites"]


def test_a_queue_resumes_where_it_was_interrupted(queue, results):
    def interrupted(job):
        if job["game"] == "yars_revenge":
            raise KeyboardInterrupt
        return job

    with pytest.raises(KeyboardInterrupt):
        suite.run_queue(queue, results, interrupted)
    assert games_in(results) == GAMES[:2]
    queue.write_text(QUEUE.replace("{ returns = { gamma = 0.9 } }", '{ "returns.gamma" = 0.9 }'))
    suite.run_queue(queue, results, dict)
    assert games_in(results) == GAMES
    queue.write_text(QUEUE.replace("0.9", "0.8"))
    suite.run_queue(queue, results, dict)
    assert games_in(results) == GAMES * 2


def test_a_queue_can_be_edited_while_it_runs(queue, results, capsys):
    edits = {"assault": "[[job", "ms_pacman": QUEUE.replace('"atari-3-val", "pong"', '"qbert"')}

    def editing(job):
        queue.write_text(edits.get(job["game"], ""))
        return job

    suite.run_queue(queue, results, editing)
    assert games_in(results) == ["assault", "ms_pacman", "qbert"]
    assert "Cannot read the queue" in capsys.readouterr().err


def test_a_failed_job_is_passed_over_and_tried_again_next_time(queue, results):
    def failing(job):
        if job["game"] == "assault":
            raise subprocess.CalledProcessError(1, "train")
        return job

    assert suite.run_queue(queue, results, failing) == ["a on assault, seed 1"]
    assert suite.run_queue(queue, results, dict) == []
    assert games_in(results) == [*GAMES[1:], "assault"]


def test_two_queues_share_the_jobs(queue, results):
    def start_another(job):
        suite.run_queue(queue, results, dict)
        return job

    suite.run_queue(queue, results, start_another)
    assert games_in(results) == [*GAMES[1:], "assault"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pong", "pongg", "'pongg' is neither"),
        ("minutes = 2", "minutes = 0", "minutes"),
        ("settings", "setings", "setings"),
        ("returns = { gamma = 0.9 }", "workers = 2", "decides 'workers'"),
        ("minutes = 2", 'minutes = 2\npreset = "sb3-ppo"', "no settings"),
    ],
)
def test_a_bad_queue_is_refused(queue, old, new, message):
    queue.write_text(QUEUE.replace(old, new))
    with pytest.raises(InputError, match=message):
        suite.read_queue(queue)


def test_a_screen_trains_until_its_budget_is_spent(queue, results):
    settings = '{ "atari.frame_cap" = 200, "log.every" = 200, actors = 1 }'
    queue.write_text(
        f'job = [{{ recipe = "a", mode = "screen", minutes = 1e-6, games = "pong", settings = {settings} }}]'
    )
    kept = results.parent / "runs"
    assert suite.run_queue(queue, results, functools.partial(suite.measure, runs=kept)) == []
    row = json.loads(results.read_text())
    assert [load_policy(run).card.steps for run in kept.iterdir()] == [row["steps"]]
    assert row["protocol"] == "dopamine+frame_cap=200"
    assert 200 <= row["steps"] < 400
    assert 0.1 < row["gigabytes"][-1] < 2
    assert sum(games for _, _, games in row["curve"]) == row["steps"] // 50
    assert row["hns"] == pytest.approx(100 * (row["second_half"] + 20.7) / (14.6 + 20.7))


def test_the_peer_plays_by_the_same_rules_and_is_scored_with_what_it_learned(tmp_path, monkeypatch):
    monkeypatch.setattr("support.sb3_peer.usable_cores", lambda: 1)
    monkeypatch.setitem(PROTOCOLS["dopamine"], "frame_cap", 40)
    job = {"preset": "sb3-ppo", "game": "pong", "seed": 1}
    trained = agents.agent_for(job, tmp_path / "run")
    console = trained._model.env.get_attr("ale")[0]
    assert (console.getFloat("repeat_action_probability"), console.getInt("frame_skip")) == (0.25, 1)
    trained._model.policy.action_net.bias.data.fill_(7)
    facts, games = trained.train(lambda steps: steps >= 80)
    assert facts["steps"] == 80
    assert games == [(64, 0)] * 8  # of ten steps, two press FIRE
    scored = agents.agent_for(job, tmp_path / "run")
    assert scored.evaluate(2) == 0
    assert (scored._model.policy.action_net.bias == 7).all()


def test_the_page_is_current_and_shows_every_result():
    text = WRITER["PAGE"].read_text(encoding="utf-8")
    assert WRITER["page"]() == text
    assert not [file.name for file in WRITER["RESULTS"].glob("*.json") if f"<!-- table: {file.stem} -->" not in text]


def test_a_run_that_never_reached_the_score_counts_as_the_worst():
    row = {"seed": 1, "steps": 10, "seconds": 1, "bare_steps_per_second": 1}
    result = {"machine": "m", "commit": "c", "command": "x", "rows": [{**row, "cost": c} for c in (1e3, None, 5e3)]}
    assert "| Median | 10 | 1 | 1 | 5k |" in WRITER["table"]("pong", result)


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
