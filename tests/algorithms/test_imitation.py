"""Self-imitation and LiDER."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import Rig, atari, rows, solves, train
from probes import Counting, Delayed, KeyDoor, Lottery
from recipes import on_runtime

import stampede
from stampede import InputError
from stampede.algorithms.lider import Refresher
from stampede.algorithms.self_imitation import Imitator
from stampede.envs.states import first_state, read_state, write_states
from stampede.ops.losses import self_imitation
from stampede.replay.episodes import Start

SMALL = {"runtime": "local", "actors": 1, "rollout": 7, "returns.gamma": 0.5, "imitation.warmup": 1}
PLAIN = {**SMALL, "returns.compress": "none"}


def stored(buffer):
    """Each first observation's stored return."""
    batch = buffer.entries.sample(400, 1, 0.0, np.random.default_rng(0), uniformly=True)
    return dict(zip(np.asarray(batch.observations)[:, 0].tolist(), batch.rewards[:, 0].tolist(), strict=True))


def watch(rig, rollouts=1):
    for _ in range(rollouts):
        rig.find(Imitator).observe(rig.collect())


def fix_value(rig, value):
    with torch.no_grad():
        rig.network.value.weight.zero_()
        rig.network.value.bias.fill_(value)
    rig.parameters["weights"][:] = rig.role.learner.own.weights


@pytest.mark.parametrize(("cap", "last"), [(math.inf, 6.21125), (1, 2.11125)])
def test_the_loss_by_hand(cap, last):
    values = torch.tensor([2.0, 1.0, 1.0], requires_grad=True)
    returns = torch.tensor([1.0, 1.5, 4.0])
    log_probabilities = torch.full((3,), -2.0)
    losses = self_imitation(log_probabilities, torch.ones(3), values, returns, 0.05, 0.01375, cap)
    # 0.5·2 + 0.025·0.25 − e;  3·2 + 0.025·9 − e;  1·2 + 0.05·2.5 − e
    assert losses.tolist() == pytest.approx([0, 0.9925, last])
    losses.sum().backward()
    assert values.grad.tolist() == pytest.approx([0, -0.025, -0.05 * min(3, cap)])


def test_episodes_are_stored_with_monte_carlo_returns_and_a_truncated_one_bootstraps():
    rig = Rig(Counting, "a2c-sil", PLAIN)
    fix_value(rig, 8)
    watch(rig)
    assert stored(rig.shared.past.d) == {0: 2.75, 1: 3.5, 2: 3, 10: 2.75 + 1, 11: 3.5 + 2, 12: 3 + 4}


@pytest.mark.parametrize(("episodes", "signs"), [("rewarded", {1}), ("all", {-1, 1})])
def test_which_episodes_are_stored(episodes, signs):
    rig = Rig(Delayed, "a2c-sil", {**PLAIN, "imitation.episodes": episodes})
    watch(rig, 20)
    batch = rig.shared.past.d.entries.sample(400, 1, 0.0, np.random.default_rng(0))
    assert set(np.sign(batch.rewards[:, 0])) == signs


@pytest.mark.parametrize("zero_fill", [False, True])
def test_stored_stacks_are_those_seen_even_when_episodes_are_skipped(zero_fill):
    rig = Rig("breakout", "async-ppo-sil", {**SMALL, "rollout": 700, "atari.zero_fill": zero_fill})
    rollout = rig.collect()
    rig.find(Imitator).observe(rollout)
    entries = rig.shared.past.d.entries
    seen = {
        (observation.tobytes(), action)
        for observation, action in zip(rollout.observations[:-1, 0], rollout.actions[:, 0], strict=True)
    }
    batch = entries.sample(1000, 1, 0.0, np.random.default_rng(0))
    assert 0 < entries.added < np.flatnonzero(rollout.ended)[-1]
    assert {
        (each.tobytes(), action) for each, action in zip(np.asarray(batch.observations), batch.actions, strict=True)
    } <= seen


def test_a_batch_that_beats_no_value_makes_no_update():
    rig = Rig(Counting, "a2c-sil", {**PLAIN, "imitation.every": 1})
    fix_value(rig, 8)
    watch(rig)
    before = rig.parameters["weights"].copy()
    rig.find(Imitator).turn()
    assert (rig.parameters["weights"] == before).all()
    assert (rig.counters.updates, rig.counters.metrics.means()["useful_share"]) == (0, 0)
    assert rig.shared.past.d.entries.get_state()["priorities"][0, :6] == pytest.approx(1e-6**0.6)


@pytest.mark.parametrize("least", [1, 64])
def test_an_update_against_a_transcription(least, monkeypatch):
    settings = {"imitation.batch": 16, "imitation.least_useful": least, "imitation.importance_exponent": 0.5}
    rig = Rig(Counting, "a2c-sil", {**PLAIN, **settings})
    fix_value(rig, 2.9)
    watch(rig)
    imitator = rig.find(Imitator)
    entries = rig.shared.past.d.entries
    entries.prioritise(batch := entries.sample(16, 1, 0.0, np.random.default_rng(0)), batch.rewards[:, 0] / 5)
    batch = entries.sample(16, 1, 0.5, np.random.default_rng(1))
    monkeypatch.setattr(entries, "sample", lambda *_: batch)
    total = 0.0
    gains = (batch.rewards[:, 0] - 2.9).clip(0)
    for scores, action, gain, weight in zip(
        rig.network.predict(batch.observations)[0], batch.actions, gains, batch.weights, strict=True
    ):
        logs = scores - np.logaddexp.reduce(scores)
        huber = gain**2 / 2 if gain < 1 else gain - 0.5
        total += weight * (-min(gain, 1) * logs[action] + 0.005 * huber + 0.01 * (gain > 0) * np.exp(logs) @ logs)
    assert 0 < (gains > 0).sum() < 16 and batch.weights.min() < 1 < gains.max()
    assert imitator.loss().item() == pytest.approx(total / max((gains > 0).sum(), least), rel=1e-4)
    assert entries.get_state()["priorities"][0, batch.places[:, 1]] == pytest.approx(
        gains.clip(1e-6, 1) ** 0.6, rel=1e-3
    )


def test_a2c_sil_makes_four_updates_for_each_of_a2cs():
    rig = Rig(Counting, "a2c-sil", {"imitation.warmup": 1})
    for _ in range(3):
        rig.workers[0].round()
    assert (rig.counters.steps, rig.counters.updates) == (240, 15)


@pytest.mark.parametrize(
    "returns",
    [{"rewards": "clip"}, {"rewards": "log"}, {"rewards": "raw"}, {"compress": "sqrt"}, {"compress": "log"}],
    ids=str,
)
def test_actors_replay_and_refresher_agree_on_returns(returns):
    table = {"compress": "none", "gamma": 0.9, **returns}
    settings = {"runtime": "local", "actors": 1, "rollout": 3, "refresher.add_all": True, "returns": table}
    rig = Rig(Counting, "lider", settings)
    rollout = rig.collect()
    past = rig.shared.past
    expected = dict(enumerate(rig.algorithm.returns(rollout, np.ones((3, 1)), 1.0)[:, 0].tolist()))
    rig.find(Imitator).observe(rollout)
    rig.find(Refresher).refresh(Start(rollout.observations[0, 0], rollout.env_states[0, 0], 0.0))
    assert stored(past.d) == stored(past.r) == pytest.approx(expected)


def trace(env, actions):
    return [(env.step(action), env.observation.tobytes(), env.lives, env.frame_count) for action in actions]


@pytest.mark.parametrize("rom", ["breakout", "ms_pacman"])
def test_a_packed_state_brings_back_the_same_future_without_a_step(rom):
    env = atari(rom, training=True)
    other = atari(rom, seed=1, training=True)
    random = np.random.default_rng(0)
    env_state = first_state(env.games.packed_states()[0], rom)
    start = env_state.copy()
    lives = env.lives
    while env.lives == lives:
        env.step(random.integers(4))
    trace(env, random.integers(4, size=5))
    write_states(env.games.packed_states(), start, env_state[None])
    observation = env.observation.copy()
    frames = env.frame_count
    actions = random.integers(4, size=60)
    future = trace(env, actions)
    assert other.lives > lives - 1  # so a careless restore would look like a lost life
    other.set_state(read_state(env_state, "atari", observation))
    assert (other.frame_count, other.observation.tobytes()) == (frames, observation.tobytes())
    assert (start != env_state).any()
    write_states(other.games.packed_states(), start.copy(), start[None])
    assert (start == env_state).all()
    assert trace(other, actions) == future
    assert not future[0][0].terminated


def test_an_entry_holds_the_env_state_from_before_its_action_and_holds_it_compactly():
    rig = Rig("breakout", "async-ppo-lider", {**SMALL, "rollout": 300})
    rollout = rig.collect()
    past = rig.shared.past
    rig.find(Imitator).observe(rollout)
    times = {env_state.tobytes(): t for t, env_state in enumerate(rollout.env_states[:, 0])}
    env = atari("breakout", training=True)
    random = np.random.default_rng(0)
    for _ in range(10):
        start = past.d.draw_start(random)
        t = times[start.env_state.tobytes()]
        env.set_state(read_state(start.env_state, "atari", start.observation))
        assert (env.observation == rollout.observations[t, 0]).all()
        if not env.step(rollout.actions[t, 0]).game_over:
            assert (env.observation == rollout.observations[t + 1, 0]).all()
    sizes = past.d.env_states.segment(past.d.env_states.spans)["lanes"][0]["size"]
    assert 0 < sizes.mean() < len(start.env_state) / 4


@pytest.mark.parametrize(
    ("settings", "old_return", "added", "updates"),
    [
        ({}, 2.75, 0, 0),
        ({}, 2.74, 3, 1),
        ({"refresher.add_all": True}, 9, 3, 1),
        ({"refresher.update_in_rollout": False}, 0, 3, 0),
    ],
)
def test_which_rollouts_are_kept(settings, old_return, added, updates):
    rig = Rig(Counting, "lider", {**PLAIN, **settings})
    rollout = rig.collect()
    rig.find(Refresher).refresh(Start(rollout.observations[0, 0], rollout.env_states[0, 0], old_return))
    assert (rig.shared.past.r.entries.added, rig.counters.updates) == (added, updates)
    assert rig.counters.steps == 7 + 3
    assert rig.counters.metrics.means()["refresh_success"] == (added > 0 and old_return < 2.75)


def test_a_rollout_that_reaches_the_limit_is_discarded(monkeypatch):
    monkeypatch.setattr("stampede.algorithms.lider._LONGEST", 2)
    rig = Rig(Counting, "lider", {**PLAIN, "refresher.add_all": True})
    rollout = rig.collect()
    rig.find(Refresher).refresh(Start(rollout.observations[0, 0], rollout.env_states[0, 0], 0))
    assert (rig.shared.past.r.entries.added, rig.counters.updates, rig.counters.steps) == (0, 0, 7 + 2)


def test_a_long_rollout_makes_one_update_on_all_its_steps(monkeypatch):
    random = np.random.default_rng(0)
    gradients = []
    observations = random.random((600, 1), np.float32)
    actions = random.integers(2, size=600)
    for chunk in 256, 600:
        monkeypatch.setattr("stampede.algorithms.off_policy._CHUNK", chunk)
        rig = Rig(Counting, "lider", SMALL)
        rig.role.learner.pull()
        rig.find(Refresher)._updater.update(observations, actions, observations[:, 0].copy())
        assert rig.counters.updates == 1
        gradients.append(rig.counters.metrics.means()["gradient_norm"])
    assert gradients[0] == pytest.approx(gradients[1], rel=1e-4)


def test_the_refresher_keeps_to_its_share_of_the_budget():
    settings = {"rollout": 16, "imitation.every": 256, "refresher.share": 0.25}
    run = train(Delayed, "async-ppo-lider", settings, runtime="local", steps=2000)
    last = rows(run.path / "metrics.csv")[-1]
    assert int(last["refresh_step_count"]) == pytest.approx(run.steps / 4, abs=3)
    assert float(last["useful_from_d"]) + float(last["useful_from_r"]) == pytest.approx(1)
    assert 0 < float(last["refresh_success"]) < 1


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "from_r"), [("sample_r", 1), ("one_buffer", None)])
def test_the_ablations_draw_from_one_buffer(setting, from_r):
    rig = Rig(Delayed, "async-ppo-lider", {"rollout": 16, f"refresher.{setting}": True, "imitation.batch": 4})
    for _ in range(30):
        rig.workers[0].round()
    assert rig.counters.metrics.means().get("useful_from_r") == from_r
    assert rig.shared.past.d.entries.spans[rig.shared.spec.config.actors :, 1].any() == (setting == "one_buffer")


def test_both_second_draws():
    gains = np.repeat([0.0, 1, 32, 0], 16)  # D's half, then R's; 32^0.6 = 8
    draws = {}
    for kind in "prioritised", "uniform":
        imitator = Rig(Delayed, "lider", {"refresher.second_draw": kind}).find(Imitator)
        draws[kind] = np.array([imitator.second_draw(gains) for _ in range(300)])
    assert np.bincount(draws["prioritised"].ravel() // 16, minlength=4) / 9600 == pytest.approx(
        [0, 1 / 9, 8 / 9, 0], abs=0.02
    )
    assert (draws["uniform"] // 2 == np.arange(32)).all()
    assert (draws["uniform"] % 2).mean() == pytest.approx(0.5, abs=0.03)


def test_a_teacher_picks_the_first_actions_and_the_agent_the_rest():
    teacher = train(KeyDoor, "a2c", steps=1)
    policy = stampede.load_policy(teacher)
    rig = Rig(KeyDoor, "lider", {**SMALL, "refresher.teacher": str(teacher.path), "refresher.teacher_steps": 20})
    rollout = rig.collect()
    episode, _ = rig.find(Refresher)._play(Start(rollout.observations[0, 0], rollout.env_states[0, 0], 0))
    seen = np.asarray(rig.shared.spec.layout.stacks(episode.frames))
    agrees = [
        policy.act(observation, greedy=True) == action
        for observation, action in zip(seen, episode.actions, strict=True)
    ]
    assert all(agrees[:20])
    assert not all(agrees[20:])


@pytest.mark.parametrize(
    ("env", "preset", "settings", "cause"),
    [
        (Delayed, "lider", {"refresher.teacher_steps": 5}, "--teacher"),
        (Delayed, "lider", {"refresher.teacher": "some", "refresher.teacher_steps": 0}, "no action"),
        ("CartPole-v1", "lider", {}, "snapshot"),
        (Delayed, "fast", {"imitation.batch": 8}, "policy gradient"),
        (Delayed, "a3c", {"network.lstm": 8, "imitation.batch": 8}, "recurrent"),
        (Delayed, "a3c", {"refresher.share": 0.1}, "feeds self-imitation"),
        ("pong", "a2c-sil", {"imitation.capacity": "1G"}, "imitation.capacity"),
    ],
)
def test_refusals(env, preset, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(env, preset, settings, runtime="local", steps=10)
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["local", "hogwild", "batched"])
def test_self_imitation_and_the_refresher_learn_on_their_own(runtime):
    """The algorithm itself never updates, so all that is learned comes from the past."""
    settings = {
        "rollout": 16,
        "algorithm": {"name": "shuffled", "pool": 65_536},  # which never fills
        "imitation": {"every": 32, "batch": 32, "least_useful": 1, "value_weight": 0},
        # The untrained value drifts with the trunk. Were it to pass the best return, nothing would be left to imitate.
        "returns": {"compress": "sqrt", "reward_constant": 1000},
        "optimizer.lr": 3e-3,
    }
    settings = on_runtime(runtime, settings)
    run = train(Delayed, "async-ppo-lider", settings, runtime=runtime, workers=1 + (runtime != "local"), steps=4000)
    assert solves(run, Delayed)


@pytest.mark.slow
def test_imitating_lucky_episodes_leaves_ppos_values_true():
    """The luckiest episodes return 10, and imitation that outweighs PPO takes the value there."""
    run = train(Lottery, "async-ppo-lider", runtime="local", steps=60_000)
    values = stampede.load_policy(run).network.predict(np.random.default_rng(0).random((200, 8), np.float32))[1]
    assert values.mean() == pytest.approx(0.1 / (1 - 0.99 * 0.99), abs=1.5)
