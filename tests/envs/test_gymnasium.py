import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from harness import command, train

import stampede
from stampede.envs.spaces import Encoding
from stampede.training.resolve import resolve


class Blank(gymnasium.Env):
    action_space = spaces.Discrete(2, start=5)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in (5, 6)
        return self.observation_space.sample(), 1.0, action == 5, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (48, 64, 3), np.uint8),
        spaces.Box(0, 255, (2, 40, 40), np.uint8),
        spaces.Box(0, 255, (2, 40, 40, 3), np.uint8),
        spaces.Box(0, 1, (40, 40, 1), np.float32),
        spaces.Box(0, 255, (7, 7, 3), np.uint8),
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Discrete(5, start=-2),
        spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, ())])),
    ],
    ids=str,
)
@pytest.mark.parametrize("preset", ["fast", "a2c"])
def test_any_observation_trains_and_plays(space, preset):
    settings = {"actors": 2, **({"replay.warmup": 20, "replay.capacity": 500} if preset == "fast" else {})}
    run = train(lambda: Blank(space), preset, settings, runtime="local", steps=100)
    assert run.updates > 0
    assert stampede.load_policy(run).act(space.sample()) in (5, 6)


def test_encodings():
    image = np.arange(5 * 4 * 3, dtype=np.uint8).reshape(5, 4, 3)
    assert (Encoding.of(spaces.Box(0, 255, image.shape, np.uint8)).encode(image) == image.transpose(2, 0, 1)).all()
    pair = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 2])])
    assert Encoding.of(pair).encode((3, [1, 0])).tolist() == [0, 0, 1, 0, 1, 1, 0]


def test_beyond_atari_fast_stands_for_a_preset_of_its_own():
    named = resolve([{"env": "CartPole-v1", "preset": "fast-gym"}])
    assert resolve([{"env": "CartPole-v1"}]) == resolve([{"env": "CartPole-v1", "preset": "fast"}]) == named
    assert resolve([{"env": "pong"}]).returns.compress == "none" != named.returns.compress


@pytest.mark.slow
def test_cartpole_reaches_475_from_the_command(capsys):
    assert command("train", "CartPole-v1", "--until-score", "475", "--steps", "1M", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["stopped_by"], result["protocol"], result["network_path"]) == ("score", "gymnasium", "dense")
    assert result["score"] >= 475
