"""`watch`, saliency, clips and `export`."""

import json
import shutil
import sys
from pathlib import Path

import av
import numpy as np
import onnxruntime
import pytest
import torch
from harness import assert_refused, atari, command, train
from PIL import Image
from probes import Catch, Delayed

import stampede
from stampede.config.network import Network
from stampede.evaluation.panel import Panel
from stampede.evaluation.saliency import grad_cam, over_frame
from stampede.networks.building import build_network
from stampede.networks.spec import NetworkSpec
from stampede.storage.policy_files import save_policy


@pytest.fixture
def moments(monkeypatch):
    seen = []
    draw = Panel.draw
    monkeypatch.setattr(Panel, "draw", lambda panel, moment: seen.append(moment) or draw(panel, moment))
    return seen


def test_an_mp4_shows_the_game_at_its_own_speed(pong_run, capsys):
    assert command("watch", pong_run.path, "--video", "new/game.MP4", "--steps", 30, "--json") == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 30
    with av.open("new/game.MP4") as video:
        pictures = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
        assert (len(pictures), video.streams[0].average_rate) == (30, 15)
    assert np.median(pictures[-1][150:300, 80:250], (0, 1)) == pytest.approx([144, 72, 17], abs=6)
    assert [path.name for path in Path("new").iterdir()] == ["game.MP4"]


def test_a_gif_of_whole_games_of_an_environment_that_draws_nothing(probe_run):
    showing = stampede.watch(probe_run, video="games.gif", games=2, env=Delayed)
    assert (showing.steps, len(showing.scores), Image.open("games.gif").n_frames) == (6, 2, 6)


def test_a_registered_environment_draws_itself(moments, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert stampede.watch(train("CartPole-v1", "a2c", steps=80), steps=3, speed=100).steps == 3
    assert moments[-1].screen.shape == (400, 600, 3)


def test_a_run_that_is_training_is_followed(probe_run, monkeypatch):
    shutil.copytree(probe_run.path, "run")
    policy = stampede.load_policy("run")
    titles = []
    draw = Panel.draw

    def draw_while_it_trains(panel, moment):
        titles.append(moment.title)
        save_policy(
            Path("run/policy.safetensors"),
            policy.card.model_copy(update={"steps": 9000}),
            policy.network.state_arrays(),
        )
        return draw(panel, moment)

    monkeypatch.setattr(Panel, "draw", draw_while_it_trains)
    stampede.watch("run", video="game.gif", steps=2, env=Delayed)
    assert titles == ["Delayed, trained for 400 steps", "Delayed, trained for 9,000 steps"]


def test_a_demonstration_is_replayed_with_its_own_actions(pong_run, moments):
    from stampede.demos.dataset import Dataset

    short = train("pong", "async-ppo", {"actors": 1, "rollout": 1, "atari.frame_cap": 120}, runtime="local", steps=1)
    stampede.record("pong", "demos", policy=short.path, seed=1)
    stampede.watch(pong_run, demos="demos", saliency=True, video="replay.gif")
    (game,) = Dataset(Path("demos"))
    assert [moment.action for moment in moments] == game.actions[~game.padding].tolist()
    assert (moments[-1].screen == game.frames[-2]).all()
    assert any(np.array(moment.heat).any() for moment in moments)


def spotlight(padding="valid"):
    """Action 0's score is the sum of one filter's map, and action 1's is the negative."""
    settings = Network(convolutions=[[1, 8, 4], [1, 4, 2]], units=1, padding=padding)
    network = build_network(NetworkSpec(settings, "policy", (1, 84, 84), True, 2))
    for weight in *(layer.weight for layer in network.trunk.convolutions), network.trunk.dense.weight:
        weight.data.fill_(1)
    network.scores.weight.data[:] = torch.tensor([[1.0, -1.0]])
    return network


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_the_heat_lies_on_what_raises_the_score(padding):
    network = spotlight(padding)
    frame = np.zeros((1, 84, 84), np.uint8)
    state = np.zeros((1, 0), np.float32)
    frame[0, 18:26, 54:62] = 255
    heat = grad_cam(network, frame, state, 0)
    maps = network.trunk.maps(torch.from_numpy(frame[None]))[0, 0]
    assert heat == pytest.approx((maps / maps.max()).detach().numpy())
    picture = np.array(over_frame(heat, network), float)
    centre = [(picture.sum(axis) @ (np.arange(84) + 0.5)) / picture.sum() for axis in (1, 0)]
    assert centre == pytest.approx([22, 58], abs=0.5)
    assert (grad_cam(network, frame, state, 1) == 0).all()  # and no NaN


def test_evaluations_save_clips():
    settings = {"actors": 1, "evaluation.every": 40, "evaluation.games": 1, "evaluation.clip": "gif"}
    run = train(Catch, "a3c", settings, runtime="local", steps=40)
    assert Image.open(run.path / "clips" / "step-0000000040.gif").n_frames == 4


def test_what_cannot_be_watched(pong_run, probe_run, capsys, monkeypatch):
    assert_refused(capsys, "must end in .mp4 or .gif", "watch", pong_run.path, "--video", "game.avi")
    assert_refused(capsys, "at most 2,000 steps", "watch", pong_run.path, "--video", "game.gif", "--steps", "1M")
    assert_refused(capsys, "has none", "watch", probe_run.path, "--saliency", "--env", "probes:Delayed")
    assert_refused(capsys, "evaluation.every", "train", "pong", "--runtime", "local", "--set", "evaluation.clip=gif")
    for module in "av", "onnx":
        monkeypatch.setitem(sys.modules, module, None)
    assert_refused(capsys, 'pip install ".[video]"', "watch", pong_run.path, "--video", "game.mp4")
    assert_refused(capsys, 'pip install ".[export]"', "export", pong_run.path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("fast-gray", {}),
        ("a3c", {"network.lstm": 8, "network.padding": "same", "network.layer_norm": True}),
        ("reinforce-pong", {}),
    ],
)
def test_an_exported_policy_matches_torch_on_real_frames(preset, settings):
    policy = stampede.load_policy(train("pong", preset, {**settings, "actors": 1}, runtime="local", steps=1))
    session = onnxruntime.InferenceSession(stampede.export(policy, "policy.onnx").path)
    env = atari("pong", seed=3, **policy.card.interface.atari.model_dump())
    frames = np.stack([env.step(step % 2) and env.observation.copy() for step in range(60)])
    for size in 1, 5:
        ours = theirs = np.zeros((size, policy.network.state_size), np.float32)
        for batch in frames[-size:], frames[30 : 30 + size]:
            expected, _, ours = policy.network.predict(batch, ours)
            scores, _, *rest = session.run(None, {"observations": batch, **({"states": theirs} if theirs.size else {})})
            theirs = rest[0] if theirs.size else theirs
            assert np.abs(expected).max() > 1e-3
            assert scores == pytest.approx(expected, abs=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["stampede"])["interface"]["name"] == "pong"
    assert str(Path(stampede.__file__).parent).encode() not in Path("policy.onnx").read_bytes()
