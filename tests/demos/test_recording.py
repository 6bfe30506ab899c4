"""The recorder, driven by a policy, and by real key events on a virtual display."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, assert_refused, atari, command, train

import stampede
from stampede.demos.cloning import cut_out
from stampede.demos.console import nearest_action
from stampede.demos.dataset import Dataset
from stampede.demos.games import replayed_frames
from stampede.demos.loading import load_demos
from stampede.training.resolve import resolve


def test_a_policys_games_are_labelled_and_replay_exactly(pong_run, capsys):
    assert command("record", "pong", "--policy", pong_run.path, "--out", "demos", "--seed", 5, "--json") == 0
    assert json.loads(capsys.readouterr().out)["games"][0]["player"] == "policy"
    (game,) = Dataset(Path("demos"))
    env = atari("pong", seed=5)
    for action, reward, frame in zip(game.actions, game.rewards, game.frames, strict=False):
        assert (env.observation[-1] == frame).all()
        assert env.step(action).reward == reward
    assert game.finished and game.score == env.score != 0
    assert_refused(capsys, "trained on 'pong'", "record", "breakout", "--policy", pong_run.path, "--out", "other")


def test_epsilon_mixes_in_uniform_actions_and_an_agent_on_tiles_leaves_gray_frames(capsys):
    settings = {"actors": 1, "atari.frame_cap": 1200, "evaluation.epsilon": 0}
    run = train("breakout", "fast", settings, steps=1, runtime="local", protocol="dopamine")
    for epsilon in 0, 1:
        assert (
            command("record", "breakout", "--policy", run.path, "--out", "demos", "--seed", 5, "--epsilon", epsilon)
            == 0
        )
    best, uniform = Dataset(Path("demos"))
    assert (best.player, uniform.player) == ("policy with epsilon 0", "policy with epsilon 1")
    assert np.bincount(uniform.actions).min() > len(uniform.actions) / 8
    policy = stampede.load_policy(run)
    tiles, gray = (
        atari("breakout", 5, **policy.card.interface.atari.model_dump() | {"preprocessing": kind})
        for kind in ("tiles", "gray")
    )
    for action, frame in zip(best.actions, best.frames, strict=False):
        q = policy.q_values(tiles.observation)
        assert q[action] == q.max()
        assert (gray.observation[-1] == frame).all()
        assert tiles.step(action) == gray.step(action)
    assert command("record", "breakout", "--policy", run.path, "--out", "demos", "--games", 2, "--epsilon", 1) == 0
    assert len({game.seed for game in Dataset(Path("demos"))}) == 3
    demos = load_demos(Path("demos"), policy.card.interface, None, print)  # which plays every game again
    last = len(best.actions) - 1
    assert tiles.observation.any()
    assert np.array_equal(demos.next_observations(np.array([last]))[0], tiles.observation)
    assert resolve([{"env": "breakout", "demos": {"path": "demos"}}]).preset == "fast"
    assert (
        resolve([{"env": "pong", "demos": {"path": str(ROOT / "tests/fixtures/format-1-demos")}}]).preset == "fast-gray"
    )
    with pytest.raises(ValueError, match="step 0 earns another reward"):
        replayed_frames("breakout", policy.card.interface.atari, replace(best, rewards=best.rewards + 1))
    steps = np.arange(last)
    seen = np.asarray(demos.observations(steps))[..., 3] % 32 > 0
    cut = cut_out(demos.observations(steps), 0.35, np.random.default_rng(0))[..., 3] % 32 > 0
    assert (cut <= seen).all()
    assert cut.sum() / seen.sum() == pytest.approx(0.65, abs=0.08)
    capsys.readouterr()
    assert_refused(capsys, "Add --policy", "record", "pong", "--epsilon", 0.1, "--out", "other")
    assert_refused(capsys, "cannot be 2", "record", "pong", "--policy", run.path, "--epsilon", 2, "--out", "other")


def test_keys_become_the_nearest_action():
    pacman = [0, 2, 3, 4, 5, 6, 7, 8, 9]
    breakout = [0, 1, 3, 4]
    assert pacman[nearest_action({"UP", "LEFT", "FIRE"}, pacman)] == 7
    assert breakout[nearest_action({"UP", "LEFT"}, breakout)] == 4
    assert nearest_action({"LEFT", "RIGHT"}, breakout) == nearest_action(set(), breakout) == 0


def test_without_a_display(capsys, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only Linux can be without a display")
    for name in "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER":
        monkeypatch.delenv(name, raising=False)
    assert_refused(capsys, "--policy", "record", "pong", "--out", "demos")


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    with subprocess.Popen(
        ["Xvfb", "-noreset", "-displayfd", "1", "-screen", "0", "1000x700x24"], stdout=subprocess.PIPE
    ) as server:
        variables = {name: value for name, value in os.environ.items() if name != "SDL_VIDEODRIVER"}
        yield {**variables, "DISPLAY": f":{int(server.stdout.readline())}"}
        server.terminate()


@pytest.mark.slow
def test_the_keyboard(display):
    def xdotool(*arguments):
        return subprocess.run(["xdotool", *arguments], env=display, capture_output=True, text=True, timeout=90).stdout

    def wait_for(title):
        """The window's title says what it is waiting for."""
        deadline = time.monotonic() + 60
        while title not in xdotool("getwindowfocus", "getwindowname"):
            assert time.monotonic() < deadline and recorder.poll() is None
            time.sleep(0.02)

    def press(key, title):
        xdotool("key", key)
        wait_for(title)

    arguments = "record", "breakout", "--out", "demos", "--set", "atari.frame_cap=400"
    recorder = subprocess.Popen([sys.executable, "-m", "stampede", *arguments], env=display)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(recorder.kill)
        wait_for("start a game")
        for verdict in "BackSpace", "Return":
            press("Return", "playing")
            xdotool("keydown", "Left", "sleep", "0.5", "keyup", "Left", "key", "space", "sleep", "0.5")
            press("p", "Paused")
            xdotool("keydown", "Right", "sleep", "0.3", "keyup", "Right")
            press("p", "playing")
            press("Escape", "Scored")
            press(verdict, "start a game")
        started = time.monotonic()
        press("Return", "Scored")
        assert time.monotonic() - started > 366 / 60  # 400 frames, less 30 no-ops and a step without a wait
        recorder.terminate()  # which SDL turns into closing the window
        assert recorder.wait(60) == 0
    first, second = Dataset(Path("demos"))
    assert (first.player, set(first.actions)) == ("keyboard", {0, 1, 3})
    assert np.flatnonzero(first.actions == 3).max() <= np.flatnonzero(first.actions == 1).min()
    assert len(second.actions) > 90 and not second.actions.any()
