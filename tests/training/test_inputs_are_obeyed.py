"""What the user or the environment says is obeyed or refused, and never guessed at or ignored."""

import errno
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from harness import FIXTURES, command
from toys import SMALL, Toy, quick, toy

import stampede
from stampede import InputError, TrainingError
from stampede.config.tables import parse_assignments
from stampede.storage.checkpoints import Checkpoints
from stampede.util.installed import is_users_file


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("False", False),
        ("TRUE", True),
        (".5", 0.5),
        ("[True, 'a']", [True, "a"]),
        ("(1, 2)", (1, 2)),
        ("{'a': False}", {"a": False}),
        ('"False"', "False"),
        ("8x8", "8x8"),
    ],
)
def test_a_keyword_argument_may_be_spelt_as_in_python(text, value):
    assert parse_assignments([f"env_kwargs.x={text}"]) == {"env_kwargs": {"x": value}}


@pytest.mark.parametrize("text", ["None", "null", "no", "Off", "1,000", "007", "[a, b]", "{a=False}", "(1, 2"])
def test_a_keyword_argument_in_doubt_is_refused(text):
    with pytest.raises(InputError, match="Cannot tell"):
        parse_assignments([f"env_kwargs.x={text}"])


def test_false_makes_the_lake_firm():
    flags = "--set", "env_kwargs.is_slippery=False", "--steps", 16, "--runtime", "local", "--out", "run"
    assert command("train", "FrozenLake-v1", *flags) == 0
    assert len(stampede.load_policy("run").make_env().unwrapped.P[0][1]) == 1
    with pytest.raises(InputError, match="Give true or false"):
        quick("FrozenLake-v1", "other", env_kwargs={"is_slippery": "false"})
    with pytest.raises(InputError, match="Give true or false"):
        stampede.evaluate("run", env_kwargs={"is_slippery": "no"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("network.units", 512),
        ("network.trunk", "nature"),
        ("network.value_limit", 100),
        ("network.acting_quantiles", 8),
        ("network.convolutions", [[8, 3, 1]]),
        ("network.still_weight", 0.5),
        ("demos.margin", 0.8),
        ("optimizer.alpha", 0.5),
        ("transfer.depth", "dense"),
        ("adviser.confidence", 0.5),
        ("batched.gather", 2),
        ("cluster.shards", 2),
        ("evaluation.games", 3),
    ],
)
def test_a_setting_without_effect_is_refused(name, value):
    with pytest.raises(InputError, match=f"'{name}' would have no effect"):
        quick(settings={name: value})
    assert not Path("run").exists()


def test_a_copy_of_a_preset_or_of_a_runs_config_is_no_choice(capsys):
    assert command("presets", "dqn-fast") == 0
    Path("mine.toml").write_text(capsys.readouterr().out)
    config = quick(config="mine.toml").path / "config.toml"
    config.write_text(config.read_text().replace("units = 128", "units = 64"))
    assert quick(out="again", config=config).steps == 64


def test_cloning_refuses_such_a_setting():
    with pytest.raises(InputError, match="would have no effect"):
        stampede.pretrain(FIXTURES / "format-1-runs/dataset", "clone.safetensors", settings={"optimizer.alpha": 0.5})


def test_a_study_refuses_such_a_setting_before_it_starts():
    with pytest.raises(InputError, match="would have no effect"):
        stampede.study(games="CartPole-v1", settings={"optimizer.alpha": 0.5}, out="study")
    assert not Path("study").exists()


DOORS = np.array([1, 0, 1], np.int8)
MASKS = {
    "info": {"info": lambda self: {"action_mask": DOORS}},
    "method": {"action_masks": lambda self: DOORS},
    "observation": {
        "observation_space": spaces.Dict(action_mask=spaces.MultiBinary(3), rest=Toy.observation_space),
        "observe": lambda self: {"action_mask": DOORS, "rest": Toy.observe(self)},
    },
}


@pytest.mark.parametrize("place", MASKS)
@pytest.mark.parametrize(("settings", "expected"), [({}, {0, 2}), ({"action_mask": False}, {0, 1, 2})])
def test_a_mask_is_obeyed_unless_it_is_turned_off(place, settings, expected):
    played = set()
    env = toy(reward=lambda self, action: played.add(action) or 0.0, **MASKS[place])
    run = quick(env, settings=settings)
    stampede.resume(run, steps=128, env=env, progress=False)
    assert played == expected


def test_a_policy_finds_the_mask_in_an_observation():
    env = toy(**MASKS["observation"])
    policy = stampede.load_policy(quick(env))
    observation = env().observe()
    assert np.isinf(policy.q_values(observation)).tolist() == [False, True, False]
    assert np.isinf(policy.q_values([observation] * 2)).tolist() == [[False, True, False]] * 2


def test_a_mask_that_comes_late_stops_the_run():
    with pytest.raises(TrainingError, match="gave an action mask at step 5"):
        quick(toy(info=lambda self: {"action_mask": DOORS} if self.time == 5 else {}))


def test_a_mask_of_binary_actions_is_read_as_gymnasium_reads_it():
    played = set()
    mask = np.array([0, 1, 2], np.int8)
    env = toy(
        action_space=spaces.MultiBinary(3),
        info=lambda self: {"action_mask": mask},
        reward=lambda self, action: played.add(tuple(action.tolist())) or 0.0,
    )
    quick(env)
    assert played == {tuple(env.action_space.sample(mask).tolist()) for _ in range(60)} == {(0, 1, 0), (0, 1, 1)}


@pytest.mark.parametrize("when", [0, 4])
@pytest.mark.parametrize(
    ("name", "space"), [("action_space", spaces.Discrete(5)), ("observation_space", spaces.Box(0, 1, (3,)))]
)
def test_a_space_that_changes_is_refused(when, name, space):
    env = toy(info=lambda self: (self.time == when and setattr(self, name, space)) or {})
    with pytest.raises((InputError, TrainingError), match=f"changed its {name}"):
        quick(env)


def test_environments_whose_spaces_differ_are_refused():
    sizes = iter(range(2, 100))

    def make():
        return toy(action_space=spaces.Discrete(next(sizes)))()

    with pytest.raises(InputError, match="actions"):
        quick(make, preset="fast")


def test_statistics_that_no_policy_would_hold_are_refused():
    with pytest.raises(InputError, match=r"network\.normalize"):
        quick(wrappers=[gymnasium.wrappers.NormalizeObservation])


@pytest.mark.slow
@pytest.mark.parametrize("value", [[[0] * 500] * 500, 2**70, "\ud800"])
def test_arguments_that_a_config_cannot_hold_are_refused_before_training(value):
    with pytest.raises(InputError, match=r"could not store|64 bits"):
        quick(env_kwargs={"grid": value})
    assert not Path("run").exists()


def test_text_in_an_argument_survives_a_resume():
    quick(env_kwargs={"name": "a\xa0b\r\n"})
    assert stampede.load_policy(stampede.resume("run", steps=128, env=Toy)).card.interface.env_kwargs == {
        "name": "a\xa0b\r\n"
    }


@pytest.mark.parametrize(("number", "kind"), [(errno.EACCES, InputError), (errno.ENOSPC, TrainingError)])
def test_a_public_call_explains_an_error_of_the_system(number, kind, monkeypatch):
    quick()
    monkeypatch.setattr(Checkpoints, "find", mock.Mock(side_effect=OSError(number, "It failed", "somewhere")))
    with pytest.raises(kind, match="It failed at 'somewhere'"):
        stampede.resume("run", env=Toy)


def test_a_callbacks_own_error_of_the_system_comes_back_as_it_is():
    with pytest.raises(FileNotFoundError):
        quick(callback=lambda row: Path("absent").read_text())


def test_a_package_on_an_added_path_is_not_the_users(tmp_path, monkeypatch):
    (tmp_path / "tool-1.0.dist-info").mkdir()
    (tmp_path / "tool-1.0.dist-info" / "RECORD").write_text("tool/__init__.py,,\nsingle.py,,\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    names = "tool/inner.py", "single.py", "tools.py", "mine/tool/inner.py"
    assert [is_users_file(str(tmp_path / name)) for name in names] == [False, False, True, True]
    assert not any(is_users_file(module.__file__) for module in (np, stampede, gymnasium))


@pytest.mark.parametrize(
    ("preset", "options", "expected"),
    [("fast", {"runtime": "local"}, 200), ("a3c", {"workers": 2}, 200), ("ga3c", {"workers": 2}, 200)],
)
def test_atari_100k_takes_not_one_step_too_many(preset, options, expected):
    settings = {"actors": 4, "rollout": 5 if preset == "ga3c" else 8, **(SMALL if preset == "fast" else {})}
    options |= {"protocol": "atari100k", "preset": preset, "settings": settings}
    run = stampede.train("pong", steps=203, progress=False, **options)
    assert run.steps == expected
    assert run.updates
    with pytest.raises(InputError, match="already spent"):
        stampede.resume(run)
    with pytest.raises(InputError, match="100,000 steps at most"):
        stampede.resume(run, steps="101k")


def test_atari_100k_has_its_own_budget_and_evaluation():
    settings = {"atari.frame_cap": 40, "log.every": 64}
    run = quick("pong", steps=None, protocol="atari100k", settings=settings, callback=lambda row: True)
    assert "\nsteps = 100000\n" in (run.path / "config.toml").read_text()
    assert stampede.evaluate(run).games == 100
    assert stampede.evaluate(run, protocol="classic", settings={"atari.frame_cap": 40}).games == 30
