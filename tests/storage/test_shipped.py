import json
import shutil
from pathlib import Path

import pytest
from harness import assert_refused, command

import stampede
from stampede.storage.sources import AGENTS

NOTICE = "the agent that ships with Stampede"


@pytest.mark.parametrize(("name", "least"), [("pong", 0), ("Breakout", 30), ("enduro", 400), ("ms-pacman", 2000)])
def test_each_shipped_agent_is_small_and_plays_well(capsys, name, least):
    assert (AGENTS / f"{name.lower().replace('-', '_')}.safetensors").stat().st_size < 1_000_000
    assert command("eval", name, "--steps", 1, "--json") == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["mean"] > least
    assert err.count(NOTICE) == 1


def test_watching_it_says_so_once(capsys):
    assert stampede.watch("Pong", video="pong.gif", steps=2).steps == 2
    assert capsys.readouterr().err.count(NOTICE) == 1


@pytest.mark.parametrize("is_folder", [True, False])
def test_the_users_own_file_or_folder_comes_first(capsys, pong_run, is_folder):
    if is_folder:
        Path("pong").mkdir()
    shutil.copy(pong_run.path / "policy.safetensors", "pong")
    assert stampede.load_policy("pong").card.steps == pong_run.steps
    assert NOTICE not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["seaquest", "BankHeist", "ALE/Pong-v5", "pong-ram", "CartPole-v1"])
def test_another_game_is_told_how_to_train(capsys, name):
    assert_refused(capsys, f"`stampede train {name}`", "watch", name)


@pytest.mark.parametrize("path", ["runs/pong", "../pong", "pong.safetensors", "nothing"])
def test_a_missing_path_never_becomes_the_shipped_agent(capsys, path):
    assert_refused(capsys, "Cannot read", "eval", path)


@pytest.mark.slow
def test_a_run_can_start_from_it():
    run = stampede.train("pong", init="pong", runtime="local", steps=16, settings={"actors": 1}, progress=False)
    shipped, started = (stampede.load_policy(each).network.scores.weight for each in ("pong", run))
    assert started.equal(shipped)
