"""`bench atari`: its budget, its checks and its summary."""

import json
import tomllib
from pathlib import Path

import pytest
from harness import assert_refused, command, contents

from stampede.bench import atari
from stampede.bench.atari import GameScore, SuiteScore
from stampede.evaluation.suites import SUITES

TINY = "--games", 2, "--set", "runtime=local", "--set", "actors=1", "--set", "atari.frame_cap=400", "--json"


@pytest.mark.slow
def test_a_suite_turns_minutes_into_seconds_and_counts_only_verified_games(capsys, monkeypatch):
    monkeypatch.setattr(atari, "_startup_seconds", lambda trial: 0.7)
    monkeypatch.setattr(atari, "bare_speed", lambda *_: 840_000)  # so that a reference minute is half a second
    arguments = "bench", "atari", "Pong", "--minutes", 2, *TINY
    assert command(*arguments, "--plot", "bars.svg") == 0
    (game,) = json.loads(capsys.readouterr().out)["games"]
    (run,) = Path("studies/bench-atari/runs").iterdir()
    config = tomllib.loads((run / "config.toml").read_text())
    assert (config["seconds"], config["atari"]["protocol"]) == (0.3, "dopamine")
    assert game["human_normalised"] == pytest.approx((game["score"] + 20.7) / (14.6 + 20.7))
    assert {file.name for file in run.glob("checkpoints/*/*")} == {"state.safetensors"}
    assert "Rainbow (published)" in Path("bars.svg").read_text()

    before = contents(run)
    monkeypatch.setattr(atari, "bare_speed", None)
    assert command(*arguments) == 0
    assert json.loads(capsys.readouterr().out)["games"] == [game]
    assert contents(run) == before
    assert_refused(capsys, "with another 'rollout'", *arguments, "--set", "rollout=3")

    file = next(Path("studies/bench-atari/logs").glob("*.json"))
    record = json.loads(file.read_text())
    del record["verified_games"]
    record["evaluation"]["scores"][0] += 1
    file.write_text(json.dumps(record))
    assert command(*arguments) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["games"] == []
    assert "beside ale-py" in result["failures"]["pong"]


def test_the_summary():
    scores = dict.fromkeys(SUITES["atari-12"], 0.24) | {"pong": 1.5, "alien": 0.5, "hero": 9.0, "krull": 2.5}
    result = SuiteScore(
        "out", "fast", "dopamine", 57, [GameScore(game, 1, 1, 1, each) for game, each in scores.items()], {}
    )
    expected = {"median": 0.24, "IQM": 0.24, "median outside atari-12": 2.0, "atari-12": 0.24}
    assert result.measures == pytest.approx(expected)
    assert "3 of 16" in str(result)
    assert "Only 16 of 57 games are done" in str(result)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("atari-4", "The suites are"),
        ("pacman", "no human score of 'pacman'"),
        ("pong --minutes 1 --seconds 1", "not both"),
        ("pong --minutes 0", "'minutes' cannot be 0"),
        ("pong --set steps=1M", "leave out the setting 'steps'"),
        ("pong --plot bars.txt", "must end in .png"),
    ],
)
def test_bad_requests(words, cause, capsys):
    assert_refused(capsys, cause, "bench", "atari", *words.split())
