import json
import random
import shutil
from collections import deque
from pathlib import Path

import numpy as np
import pytest
from harness import atari, train
from probes import Delayed

import stampede
from stampede.config.atari import PROTOCOLS
from stampede.envs.states import from_json, tagged, to_json, untagged
from stampede.storage import archive


def future(env, actions):
    history = []
    for action in actions:
        step = env.step(action)
        history.append((step, env.observation.tobytes(), env.emulator.getRAM().tobytes(), env.lives, env.score))
        if step.game_over:
            break
    return history


def wrong_restores(rom, protocol):
    """Which of the moments of saving, and of the states of the emulator that restores, give another future."""
    env, other = (atari(rom, seed, **PROTOCOLS[protocol]) for seed in (0, 1))
    actions = np.random.default_rng(0).integers(len(env.actions), size=40)
    wrong = []
    for saved in "at the start", "later":
        state = env.get_state()
        expected = future(env, actions)
        other.reset()
        for into in "a new game", "a game in play":
            other.set_state(state)
            if future(other, actions) != expected:
                wrong.append((saved, into))
        if expected[-1][0].game_over:
            break
    return wrong


@pytest.mark.parametrize(
    ("rom", "protocol"),
    [
        ("qbert", "machado"),
        ("qbert", "classic"),
        ("tetris", "dopamine"),
        ("pong", "machado"),
        ("tic_tac_toe_3d", "dopamine"),
    ],
)
def test_a_state_has_the_same_future_wherever_it_is_restored(rom, protocol):
    assert wrong_restores(rom, protocol) == []


def test_a_snapshot_comes_back_as_it_was_from_a_checkpoint_and_from_replay():
    snapshot = {
        "table": {1: 2, (3, 4): [5, (6,)], None: {7}, "$array": b"8", "a/b": np.eye(2, dtype=np.int16)},
        "others": (deque([1], 3), np.float32(0.1), np.array(["x", "yz"]), frozenset([2]), True, 1.0),
    }
    archive.save(Path("state"), "checkpoint", 1, {"env": tagged(snapshot)})
    for stored in archive.load(Path("state"), "checkpoint", 1)["env"], from_json(to_json(tagged(snapshot))):
        assert repr(untagged(stored)) == repr(snapshot)
    untouched = json.loads('{"1": [2, {"x": null}]}')
    assert untagged(untouched) == untouched


class Global(Delayed):
    def start(self):
        return [(np.random.randint(3) + random.randrange(3) + int(self.np_random.integers(3))) % 3, 0, 0]


def test_global_generators_are_seeded_and_resumed_and_the_callers_are_left_alone():
    def weights(run):
        return stampede.load_policy(run).network.scores.weight.tolist()

    options = {"runtime": "local", "settings": {"actors": 2}}
    before = random.getstate()
    whole = train(Global, "a2c", steps=200, **options)
    assert random.getstate() == before
    random.random()
    half = train(Global, "a2c", steps=100, **options)
    assert weights(stampede.resume(half, steps=200, env=Global, progress=False)) == weights(whole)


def test_a_relative_adviser_resumes_from_another_folder(probe_run, monkeypatch):
    shutil.copy(probe_run.path / "policy.safetensors", "adviser.safetensors")
    run = train(Delayed, "a2c", {"adviser.policy": "adviser.safetensors"}, runtime="local", steps=80).path.resolve()
    monkeypatch.chdir(run)
    assert stampede.resume(run, steps=160, env=Delayed, progress=False).steps == 160
