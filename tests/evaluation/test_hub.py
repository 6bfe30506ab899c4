"""A folder for the Hub, and hf:// addresses. A cache on disk stands for the Hub, and nothing is contacted."""

import json
import os
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import av
import pytest
from harness import ROOT, assert_refused, command, train

import stampede
from stampede.evaluation.model_card import _text
from stampede.storage.sources import hub_library

COMMIT = "0" * 40


@pytest.fixture
def hub(monkeypatch, tmp_path):
    library = hub_library("This test")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    return library


def put_in_cache(folder, repository):
    cached = Path("cache", f"models--{repository.replace('/', '--')}")
    shutil.copytree(folder, cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)


def test_an_exported_folder_follows_the_hubs_conventions_and_plays_from_its_address(hub, pong_run, capsys, monkeypatch):
    run = train("pong", None, {"actors": 1, "atari.frame_cap": 80}, steps=1, runtime="local", init=pong_run)
    monkeypatch.setattr(sys, "argv", ["sharing.py", str(run.path)])
    runpy.run_path(str(ROOT / "examples" / "sharing.py"), run_name="__main__")
    assert "policy with epsilon 0.3" in capsys.readouterr().out
    evaluation = json.loads(Path("agent/results.json").read_text())
    assert sorted(os.listdir("agent")) == [
        "README.md",
        "config.json",
        "config.toml",
        "policy.safetensors",
        "replay.mp4",
        "results.json",
    ]
    card = hub.ModelCard.load("agent/README.md")
    (score,) = card.data.eval_results
    assert (card.data.pipeline_tag, score.metric_type, score.dataset_name) == (
        "reinforcement-learning",
        "mean_reward",
        "pong",
    )
    assert score.metric_value.startswith(f"{evaluation['mean']:.2f} +/- ")
    assert score.dataset_config == "classic+frame_cap=80"
    assert tomllib.loads(Path("agent/config.toml").read_text())["transfer"]["policy"] == "run"
    with av.open("agent/replay.mp4") as video:
        assert video.streams.video[0].frames > 10
    assert_refused(capsys, "already exists", "export", run.path, "--format", "hub", "--out", "agent")

    put_in_cache("agent", "user/pong")
    assert stampede.load_policy("hf://user/pong").card == stampede.load_policy(run).card
    assert command("eval", f"hf://user/pong@{COMMIT}/policy.safetensors", "--games", 4, "--json") == 0
    assert json.loads(capsys.readouterr().out) == evaluation
    assert stampede.watch("hf://user/pong", video="game.gif", steps=2).steps == 2


def test_bad_requests(hub, pong_run, capsys):
    assert_refused(capsys, "should read hf://USER/REPO", "eval", "hf://user")
    assert_refused(capsys, "Cannot fetch 'hf://user/absent'", "eval", "hf://user/absent")
    assert_refused(capsys, "Cannot fetch", "eval", "hf://user/not a name")
    assert_refused(capsys, "Choose onnx or hub", "export", pong_run.path, "--format", "zip")
    assert_refused(capsys, "plays no games", "export", pong_run.path, "--games", 3)


def test_a_name_stays_text_in_a_model_card():
    assert _text("<b>a|b</b>\n# [x](y)") == r"\<b\>a\|b\</b\> \# \[x\](y)"
