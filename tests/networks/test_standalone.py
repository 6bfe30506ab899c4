"""The sparse trunk in a loop that is not Stampede's."""

import itertools

import gymnasium
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from harness import ROOT
from probes import Catch

import stampede
from stampede.extend import sparse_trunk


def stacked():
    return gymnasium.wrappers.FrameStackObservation(Catch(), 1)


@pytest.mark.slow
@pytest.mark.parametrize("preprocessing", ["gray", "tiles"])
def test_it_follows_a_torch_optimiser_as_the_dense_layers_do(preprocessing):
    envs = stampede.make_env("breakout", num_envs=2, settings={"atari.preprocessing": preprocessing})
    trunks = [sparse_trunk(envs, units=32, path=path) for path in ("sparse", "dense")]
    envs.reset(seed=0)
    observations = torch.cat([torch.from_numpy(envs.step(envs.action_space.sample())[0]).clone() for _ in range(4)])
    outputs = []
    for trunk in trunks:
        optimizer = torch.optim.SGD(trunk.parameters(), 0.05)
        for _ in range(3):
            optimizer.zero_grad()
            outputs.append(trunk(observations))
            (outputs[-1] - 1).square().mean().backward()
            optimizer.step()
    assert set(trunks[0].samples_by_path) == {"sparse"}
    assert outputs[0].shape == (8, trunks[0].features) == (8, 32)
    assert not torch.allclose(outputs[0], outputs[2], atol=1e-3)
    torch.testing.assert_close(outputs[:3], outputs[3:], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("envs", "settings", "cause"),
    [
        (Catch, {}, "vector environment"),
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "stacks of frames"),
        (lambda: SyncVectorEnv([stacked]), {"unit": 8}, "Did you mean 'units'"),
        (lambda: SyncVectorEnv([stacked]), {"trunk": "mlp"}, "no convolutions"),
    ],
)
def test_what_does_not_fit_is_refused(envs, settings, cause):
    with pytest.raises(stampede.InputError, match=cause):
        sparse_trunk(envs(), **settings)


def test_the_ppo_example_plays_pong_and_learns_catch(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import ppo_loop

    monkeypatch.setattr(ppo_loop, "ROLLOUT", 32)
    ppo_loop.main(1)
    assert capsys.readouterr().out.startswith("512 steps")
    envs = SyncVectorEnv([stacked] * ppo_loop.ENVS, autoreset_mode=AutoresetMode.SAME_STEP)
    trunk = sparse_trunk(envs, units=64)
    progress = ppo_loop.train(envs, ppo_loop.Agent(trunk, trunk.features, envs.single_action_space.n))
    scores = [score for _, score in itertools.islice(progress, 10)]
    assert scores[0] < 0.5 < 0.8 < scores[-1]
