"""A policy's files hold what the policy does."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from toys import quick, toy

import stampede
from stampede.evaluation.portable import Portable, parts_of

Box = spaces.Box
SPACES = [
    Box(0, 255, (8,), np.uint8),
    Box(0, 1, (4, 10, 10), np.uint8),
    Box(0, 255, (3, 8, 8), np.float32),
    Box(0, 255, (2, 40, 40, 3), np.uint8),
    Box(0, 5, (2, 30, 30, 1), np.uint8),
    Box(-1, 1, (2, 3), np.float64),
    spaces.Discrete(4, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]]),
]


def policy_for(space, **members):
    return stampede.load_policy(quick(toy(observation_space=space, observe=lambda self: space.sample(), **members)))


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_exported_module_takes_the_environments_own_observation(space):
    policy = policy_for(space)
    (part,) = parts_of(policy.card.interface)
    observation = space.sample()
    scores, _ = Portable(policy)(torch.from_numpy(np.array([observation], part.dtype)))
    np.testing.assert_allclose(scores.detach()[0], policy.q_values(observation), atol=1e-5)


@pytest.mark.slow
def test_a_model_takes_each_part_of_an_observation_and_gives_the_environments_action():
    space = spaces.Dict(
        parts=spaces.Tuple(SPACES), action_mask=Box(np.int8([1, 0, 1]), np.int8([1, 0, 1]), dtype=np.int8)
    )
    policy = policy_for(space, action_space=spaces.Discrete(3, start=5))
    session = onnxruntime.InferenceSession(stampede.export(policy, "policy.onnx").path)
    observation = space.sample()
    arrays = {f"observations.parts.{number}": each for number, each in enumerate(observation["parts"])}
    arrays["observations.action_mask"] = observation["action_mask"]
    given = {part.name: np.array([arrays[part.name]], part.dtype) for part in parts_of(policy.card.interface)}
    scores, actions = session.run(["scores", "actions"], given)
    np.testing.assert_allclose(scores[0, ::2], policy.q_values(observation)[::2], atol=1e-4)
    assert actions.tolist() == [policy.act(observation, greedy=True)]


def test_a_broken_network_does_not_replace_a_good_file():
    run = quick()
    good = (run.path / "policy.safetensors").read_bytes()
    for bias, cause in (torch.full((3,), torch.nan), "not numbers"), (torch.zeros(4), "no longer"):
        policy = stampede.load_policy(run)
        policy.network.scores.bias = torch.nn.Parameter(bias)
        with pytest.raises(stampede.InputError, match=cause):
            policy.save(run.path / "policy.safetensors")
    assert (run.path / "policy.safetensors").read_bytes() == good
