"""Runs that differ only in the user's code are different runs, to `resume`, studies, plots and reports."""

import argparse
import functools
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from toys import SMALL, Toy, quick

import stampede
from stampede import InputError
from stampede.config.identity import difference, identity
from stampede.extend import DQN
from stampede.viz.labels import by_method, read_runs


def scaled(scale):
    class Mine(DQN):
        def targets(self, batch):
            return scale * super().targets(batch)

    return Mine


def defined(source, **variables):
    """As in a notebook, where Python cannot show a class's source."""
    exec(source, variables)
    return variables["code"]


def closure(value):
    return lambda: value


VARIANTS = {
    "closure": closure,
    "text": lambda value: closure(str(value)),
    "array": lambda value: closure({"a": [np.full(2000, value)]}),
    "inner function": lambda value: closure(closure(value)),
    "partial": lambda value: functools.partial(gymnasium.wrappers.TimeLimit, max_episode_steps=value),
    "positional": lambda value: functools.partial(Toy, value),
    "default": lambda value: lambda size=value: size,
    "attribute": lambda value: type("Mine", (Toy,), {"size": value}),
    "base": lambda value: type("Mine", (scaled(value),), {}),
    "body": lambda value: defined(f"class code:\n def step(self): return {value}", __name__="__main__"),
    "global": lambda value: defined("def code(): return SIZE", SIZE=value),
    "helper": lambda value: defined(f"def helper(): return {value}\ndef code(): return [helper() for _ in 'a']"),
    "option": lambda value: defined("def code(): return args.size", args=argparse.Namespace(size=value)),
    "method": lambda value: type("Maker", (), {"make": lambda self: 0, "size": value})().make,
}


@pytest.mark.parametrize("kind", VARIANTS)
def test_code_that_differs_has_another_identity(kind):
    first, same, other = (identity({"env": VARIANTS[kind](value)}) for value in (1, 1, 2))
    assert first == same
    assert difference(first, other)


def test_comments_layout_and_unread_options_make_no_difference():
    first = defined("def code(): return args.size + 1", args=argparse.Namespace(size=1, out="a"))
    text = "\n\ndef code():\n    'Text.'\n    return (args.size  # why\n + 1)"
    assert identity({"env": first}) == identity({"env": defined(text, args=argparse.Namespace(size=1, out="b"))})


def test_text_that_the_code_holds_is_not_written_down():
    assert "hunter2" not in str(identity({"env": closure("hunter2")}))


def test_a_run_does_not_go_on_under_other_code():
    class Other(DQN):
        pass

    quick(algorithm=scaled(1.0))
    with pytest.raises(InputError, match=r"algorithm\.scale was 1\.0, and is now -1\.0"):
        stampede.resume("run", steps=128, env=Toy, algorithm=scaled(-1.0))
    with pytest.raises(InputError, match="algorithm is Mine, not Other"):
        stampede.resume("run", steps=128, env=Toy, algorithm=Other)
    assert stampede.resume("run", steps=128, env=Toy, algorithm=scaled(1.0), progress=False).steps == 128
    config = Path("run/config.toml")
    config.write_text(re.sub(r"code = \[.*?\]\n", "", config.read_text(), flags=re.DOTALL))
    assert stampede.resume("run", steps=192, env=Toy, algorithm=scaled(-1.0), progress=False).steps == 192


def test_what_the_code_changes_as_it_runs_does_not_keep_it_from_resuming():
    def counting():
        class Counting(Toy):
            late_steps = 0

            def info(self):
                type(self).late_steps += self.time > 3
                return {}

        return Counting

    env = counting()
    quick(env)
    assert env.late_steps
    for steps, again in (128, env), (192, counting()):
        assert stampede.resume("run", steps=steps, env=again, progress=False).steps == steps


@pytest.mark.slow
def test_a_study_does_not_report_a_run_of_other_code():
    def study(scale):
        methods = {"mine": {"preset": "fast", "algorithm": scaled(scale), "settings": {**SMALL, "runtime": "local"}}}
        return stampede.study(games=[Toy], methods=methods, seeds=1, steps=64, evaluation_games=1, progress=False)

    assert study(1.0).done == study(1.0).done == 1
    with pytest.raises(InputError, match=r"algorithm\.scale was 1\.0"):
        study(-1.0)


def test_plots_tell_arguments_apart_but_not_seeds():
    for number, (size, seed) in enumerate([(5, 1), (5, 2), (7, 1)]):
        quick(functools.partial(Toy, size=size, seed=seed), f"runs/{number}", 8, seed=seed)
    methods = by_method(read_runs([Path("runs")]))
    assert {name: len(runs) for name, runs in methods.items()} == {"fast-gym, env.size=5": 2, "fast-gym, env.size=7": 1}
    with pytest.raises(InputError, match=r"env\.size was 7"):
        stampede.report("runs/2", "paper", env=functools.partial(Toy, size=5, seed=1))
