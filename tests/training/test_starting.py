"""A run that starts from a policy goes on from it."""

import tomllib

import numpy as np
import pytest
from harness import rows
from toys import SMALL, Toy, quick

import stampede
from stampede.config.schedule import Schedule


def settings_of(run):
    return tomllib.loads((run.path / "config.toml").read_text())


@pytest.mark.slow
def test_a_winning_agent_still_wins():
    run = quick("pong", steps=20_000, init="pong")
    assert run.updates > 30
    assert stampede.evaluate(run, games=2).mean > 10


def test_the_schedules_go_on_from_where_the_policy_stood():
    first = quick(settings={"horizon": 128})
    second = quick(out="second", init=first, settings={"horizon": 128, "log.every": 64})
    optimizer = settings_of(second)["optimizer"]
    assert optimizer["lr"] == "0 to 0.00165 by 64"  # 0.55 of the preset's
    assert 0.00165 * Schedule.parse(optimizer["lr_scale"]).values[-1] == pytest.approx(3e-4)
    assert float(rows(second.path / "metrics.csv")[0]["epsilon"]) == pytest.approx(0.005)
    own = {"exploration.mixture": "1:1:0:100", "optimizer.lr": 1e-5}
    third = settings_of(quick(out="third", init=second, settings=own))
    assert (third["transfer"]["steps"], third["optimizer"]["lr"]) == (128, 1e-5)
    assert third["exploration"]["mixture"] == "1:1:0:100"


def test_rainbow_keeps_its_values():
    first = quick(preset="rainbow", steps=100, settings={**SMALL, "network.value_limit": 100})
    runs = first, quick(out="second", steps=16, init=first)
    np.testing.assert_array_equal(*(stampede.load_policy(run).q_values(Toy().observe()) for run in runs))
    with pytest.raises(stampede.InputError, match=r"network\.value_limit=100"):
        quick(out="third", init=first, settings={"network.value_limit": 50})


def test_a_trained_policy_keeps_its_probabilities():
    first = quick(preset="a2c", steps=160)
    runs = first, quick(out="second", steps=1, init=first, settings={"optimizer.lr": 1e-12})
    np.testing.assert_allclose(*(stampede.load_policy(run).probabilities(Toy().observe()) for run in runs), 1e-5)
