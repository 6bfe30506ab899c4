"""`study`: what it runs, what it refuses, and how it stops."""

import dataclasses
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from fake_runs import Page
from gymnasium.envs.classic_control import CartPoleEnv
from harness import FIXTURES, ROOT, assert_refused, command, contents, rows
from probes import Delayed
from torch import nn

import stampede
from stampede import InputError
from stampede.extend import DQN
from stampede.runtimes.cluster.runtime import connected
from stampede.studies.design import Design, games_of, read_design
from stampede.studies.trials import OwnCode, trials_of

STUDY = """
name = "</title><script>"
games = "CartPole-v1"
seeds = [1]
steps = "8k"
evaluation_games = 2
[[methods]]
name = "<script>"
preset = "a2c"
[[methods]]
name = "=1+1"
preset = "a2c"
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_a_study_survives_interruption_and_keeps_names_as_text(capsys):
    Path("my.toml").write_text(STUDY)
    arguments = [sys.executable, "-m", "stampede", "study", "my.toml", "--cores", "1", "--json"]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE)
    while not any(len(rows(games)) for games in Path().glob("studies/my/runs/*/games.csv")):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert json.loads(process.communicate(timeout=60)[0])["done"] < 2
    assert "unfinished" in "".join(Page("studies/my/report.html").texts)

    result = stampede.study("my.toml", cores=2, progress=False)
    assert (result.done, result.warnings) == (2, [])
    first, second = rows("studies/my/results.csv")
    assert (first["method"], second["method"], first["steps"]) == ("<script>", "'=1+1", "8000")
    page = Page(result.report)
    assert "script" not in page.tags
    assert {"</title><script>", "<script>", "=1+1", f"{float(first['score']):,.1f}"} <= set(page.texts)
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 3

    before = contents("studies/my/runs")
    assert stampede.study("my.toml", progress=False).done == 2
    assert contents("studies/my/runs") == before
    Path("my.toml").write_text(STUDY + "settings = {rollout = 3}")
    assert_refused(capsys, "was run with another 'rollout'", "study", "my.toml")


def stop_after_a_checkpoint(out):
    """Signal this process, as a scheduler would, once a run of the study in `out` has saved."""

    def stop():
        while not any(Path(out).glob("runs/*/checkpoints/step-*/state.safetensors")) and Path.cwd() == here:
            time.sleep(0.02)
        if Path.cwd() == here:
            os.kill(os.getpid(), signal.SIGTERM)

    here = Path.cwd()
    threading.Thread(target=stop, daemon=True).start()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="manages processes")
@pytest.mark.xdist_group("ray")
def test_runs_on_a_cluster_come_home_when_stopped_and_go_on_from_there():
    import ray

    class Slow(Delayed):
        """Dawdles until the study has been stopped."""

        def step(self, action):
            time.sleep(0 if report.exists() else 0.005)
            return super().step(action)

    report = Path("out/report.html").resolve()

    settings = {"runtime": "local", "checkpoints.steps": 320}
    keys = {"games": Slow, "methods": ["a2c"], "seeds": 1, "steps": 2400, "settings": settings, "out": "out"}
    with connected(None, 1):
        keys |= {"address": ray.get_runtime_context().gcs_address, "progress": False}
        with pytest.raises(InputError, match="the largest machine 1 cores"):
            stampede.study(**keys | {"settings": {"runtime": "hogwild"}, "workers": 2})
        stop_after_a_checkpoint("out")
        assert stampede.study(**keys).done == 0
        (run,) = Path("out/runs").iterdir()
        stopped_at = stampede.load_policy(run).card.steps
        games = rows(run / "games.csv")
        assert 0 < stopped_at < 2400
        assert (run / f"checkpoints/step-{stopped_at:010d}").exists()
        assert stampede.study(**keys).done == 1
    assert stampede.load_policy(run).card.steps == 2400
    assert rows(run / "games.csv")[: len(games)] == games
    borrowed = re.findall(r"in (\S+)/runs/", next(Path("out/logs").glob("*.log")).read_text())
    assert [Path(folder).exists() for folder in borrowed] == [False, False]


def trunk_of(width):
    return lambda shape: nn.Linear(shape[0], width)


@pytest.mark.slow
def test_own_code_in_python_and_a_refusal_once_it_changes():
    keys = {"games": Delayed, "seeds": 1, "steps": 160, "settings": {"network.convolutions": ()}, "progress": False}
    methods = {f"w={width}": {"preset": "a2c", "network": trunk_of(width)} for width in (3, 5)}
    study = stampede.study(methods=methods, **keys)
    assert (study.path, study.methods, study.done, study.warnings) == (str(Path("studies/study")), [*methods], 2, [])
    for run, width in zip(sorted(Path(study.path, "runs").iterdir()), (3, 5), strict=True):
        assert stampede.load_policy(run, network=trunk_of(width)).card.steps == 160
    with pytest.raises(InputError, match="normalised=False"):
        study.scores()

    def changed(shape):
        return nn.Linear(shape[0], 3, bias=False)

    changed.__qualname__ = trunk_of(3).__qualname__
    methods["w=3"]["network"] = changed
    with pytest.raises(InputError, match="the code of its network has changed"):
        stampede.study(methods=methods, **keys)
    again = stampede.report(study.path, "again", progress=False)
    np.testing.assert_equal(again.scores(normalised=False), study.scores(normalised=False))


def test_a_run_sees_the_scripts_ids_wrappers_and_variables(monkeypatch):
    Path("doors.py").write_text(
        "import gymnasium\nSTEPS = 3\ndef short(env):\n    return gymnasium.wrappers.TimeLimit(env, STEPS)\n"
    )
    monkeypatch.syspath_prepend(".")
    importlib.import_module("doors").STEPS = 5
    spec = dataclasses.replace(gymnasium.spec("CartPole-v1"), id="Mine-v0", entry_point=lambda: CartPoleEnv())
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    methods = {"short": {"preset": "a2c", "settings": {"wrappers": ["doors:short"]}}}
    study = stampede.study(games="Mine-v0", methods=methods, seeds=1, steps=160, progress=False)
    assert study.scores(normalised=False) == {"short": [[5]]}


def test_a_file_runs_code_only_when_it_is_named_again(capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    name = "own_algorithm:WeightedRegression"
    method = f'[[methods]]\nname = "mine"\npreset = "async-ppo"\nalgorithm = "{name}"\n'
    Path("my.toml").write_text(f'games = "CartPole-v1"\nseeds = 1\nsteps = 64\nsettings.runtime = "local"\n{method}')
    assert_refused(capsys, "name it again with --algorithm", "study", "my.toml")
    assert command("study", "my.toml", "--algorithm", name) == 0
    assert name in next(Path().glob("studies/my/runs/*/config.toml")).read_text()


def test_a_subclass_keeps_its_presets_settings():
    class Same(DQN):
        pass

    own = OwnCode()
    methods = [{"name": "same", "preset": "dqn-fast", "algorithm": own.add("algorithm", Same)}]
    built_in, same = trials_of(
        Design.read({"games": "pong", "seeds": 1, "presets": "dqn-fast", "methods": methods}), own
    )
    assert same.config.algorithm | {"name": "dqn"} == built_in.config.algorithm


def test_grids_and_suites():
    grid = {"optimizer.lr": np.array([0.1, 0.2]), "rollout": (1, 2)}
    method = {"name": "Mine", "settings": {"optimizer.clip": 3}, "grid": grid}
    trials = trials_of(Design.read({"games": "pong", "seeds": 1, "methods": method, "protocol": "dopamine"}))
    assert {trial.method: (trial.config.optimizer.lr, trial.config.rollout) for trial in trials} == {
        f"Mine, optimizer.lr={lr}, rollout={rollout}": (lr, rollout) for lr in (0.1, 0.2) for rollout in (1, 2)
    }
    assert {(trial.config.optimizer.clip, trial.config.atari.label) for trial in trials} == {(3, "dopamine")}
    games = games_of(Design.read({"games": ["Atari-3", "atari_5", "pong"]}))
    assert games == ["battle_zone", "name_this_game", "phoenix", "double_dunk", "qbert", "pong"]


def test_a_preset_among_the_settings_serves_only_methods_without_one():
    def presets(**keys):
        design = Design.read({"games": "pong", "seeds": 1, "settings": {"preset": "a2c"}, **keys})
        return {trial.method: trial.config.preset for trial in trials_of(design)}

    assert presets() == {"a2c": "a2c"}
    assert presets(methods={"name": "mine"}) == {"mine": "a2c"}
    with pytest.raises(InputError, match="presets ppo and a2c are both named"):
        presets(presets=["a2c", "ppo"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"games": None}, "name the games"),
        ({"methods": {}}, "at least one method"),
        ({"methods": {"a": nn.Linear}}, "Give the method 'a' as a preset"),
        ({"methods": {"a": {"preset": "a2c", "algorithm": nn.Linear}}}, "not a subclass"),
        ({"methods": {"a": {"network": lambda shape: 3}}}, "not a torch.nn.Module"),
        ({"methods": {"a": {"network": lambda shape, lock=threading.Lock(): 3}}}, "cannot be sent"),  # noqa: B008
        ({"settings": {"optimizer.lr": print}}, "numbers, text or lists"),
        ({"address": "nowhere"}, "HOST:PORT"),
    ],
)
def test_bad_calls(keys, cause):
    with pytest.raises(InputError, match=cause):
        stampede.study(**{"games": "CartPole-v1", **keys})
    assert not Path("studies").exists()


def test_a_study_of_format_1_opens_whole():
    shutil.copytree(FIXTURES / "format-1-study", "out")
    before = contents("out/runs")
    assert stampede.study("out/study.toml", out="out", progress=False).done == 1
    assert contents("out/runs") == before
    assert stampede.report("out", "again", progress=False).scores(normalised=False) == {"a2c": [[33]]}


CLEAN = 'games = ["pong"]\nseeds = [1, 2]\nsteps = 10_000_000\n[[methods]]\nname = "1"\nsettings.optimizer.lr = 0.5\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.upper().replace("PONG", "pong").encode("utf-8-sig"),
        CLEAN.replace("10_000_000", '"10M"').replace("[1, 2]", '"2"').replace('["pong"]', '"pong"').encode(),
        CLEAN.replace(" = ", "\xa0=\xa0").replace("\n", "\r").encode(),
    ],
    ids=["utf-16", "upper case", "quoted", "pasted"],
)
def test_study_files_as_people_save_them(content):
    Path("my.toml").write_text(CLEAN)
    expected = trials_of(read_design(Path("my.toml")))
    Path("my.toml").write_bytes(content)
    assert trials_of(read_design(Path("my.toml"))) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('game = "pong"', "Did you mean 'games'?"),
        ('games = "pnog"', "Did you mean 'pong'?"),
        ('games = ["pong", "ALE/Pong-v5"]', "twice"),
        ('games = "pong"\nsettings.optimizer.lrr = 1', "Did you mean 'optimizer.lr'?"),
        ('games = "pong"\n[[methods]]\nname = "a"\nprest = "a3c"', "Did you mean 'methods.preset'?"),
        ('games = "pong"\nseeds = "1e9"', "the limit is 10,000"),
        ('games = "pong"\nsettings.seed = 1', "sets 'seed' itself"),
        ('games = "os:abort"', "never causes an import"),
        ('games = "pong"\nsettings.network.module = "os:abort"', "name it again with --network"),
        ('games = "pong"\nsettings.algorithm.name = "os:abort"', "name it again with --algorithm"),
        ('games = "pong"\nsettings.wrappers = ["os:abort"]', "name it again with --wrapper"),
        ('games = "CartPole-v1"\nsettings.env_kwargs.colour = 1', "colour"),
        ('games = "pong"\nsettings.atari.mode = 77', "mode"),
        ('games = "atari-4"', "The suites are atari-3,"),
        ('games = "pong"\npublished = "muzero"', "no published scores of 'muzero'"),
        ('games = "pong"\nsettings.transfer.policy = "absent"', "There is no 'absent'"),
        ('games = "pong"\n[[methods]]\nname = "a"\ngrid.rollout = 3', "list of values for 'rollout'"),
        ('games = "pong"\n[[methods]]\nname = "a"\ngrid.rollout = [3, 0]', "For a, rollout=0 on pong"),
        ('games = "pong"\n[[methods]]\nname = "a"\ngrid.rollout = [3, 3]', "twice"),
        ("games = “pong”", "straight quotes"),
        ("games: pong", "no colon"),
        ('```toml\ngames = "pong"\n```', "Remove the ```"),
    ],
)
def test_bad_study_files(content, cause, capsys):
    Path("my.toml").write_text(content, encoding="utf-8")
    assert_refused(capsys, cause, "study", "my.toml")
    assert not Path("studies").exists()
