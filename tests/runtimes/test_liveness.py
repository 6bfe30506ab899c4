import numpy as np
import pytest
import torch
from harness import train
from probes import Catch, Delayed

import stampede
from stampede.runtimes.collector import DEAD_NETWORK, LivenessCheck


def warnings_from(observation, score, version):
    check = LivenessCheck()
    return sum(
        check.should_warn(np.array([[observation(step)]]), np.array([[score(step)]]), version(step))
        for step in range(20_000)
    )


def fixed(step):
    return 1


def changing(step):
    return step


def by_rollout(step):
    return 1 + step // 5


def test_it_warns_once_when_only_updates_change_the_output():
    assert warnings_from(changing, by_rollout, by_rollout) == 1


@pytest.mark.parametrize(
    ("observation", "score", "version"),
    [
        pytest.param(changing, changing, by_rollout, id="alive"),
        pytest.param(changing, lambda step: step // 10, fixed, id="alive at some steps"),
        pytest.param(fixed, fixed, by_rollout, id="nothing to see"),
        pytest.param(changing, fixed, lambda step: 0, id="not yet trained"),
    ],
)
def test_it_keeps_quiet(observation, score, version):
    assert warnings_from(observation, score, version) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset", "runtime", "bias", "warnings"),
    [
        (Catch, "a3c", "local", -1e3, 1),
        (Delayed, "a3c", "local", 0, 0),
        (Delayed, "a3c", "hogwild", -1e3, 1),
        (Delayed, "ga3c", "batched", -1e3, 1),
        (Delayed, "dqn-fast", "local", -1e3, 1),
    ],
)
def test_a_run_with_a_dead_first_layer_says_so(env, preset, runtime, bias, warnings, capsys):
    settings = {"actors": 1, "rollout": 50, "network.bias": True}
    policy = stampede.load_policy(train(env, preset, settings, runtime="local", steps=50))
    with torch.no_grad():
        next(value for name, value in policy.network.named_parameters() if name.endswith("bias")).fill_(bias)
    policy.save("start.safetensors")
    stampede.train(env, preset=preset, settings=settings, runtime=runtime, steps=7000, init="start.safetensors")
    assert capsys.readouterr().err.count(DEAD_NETWORK) == warnings
