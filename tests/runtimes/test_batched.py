"""The batched runtime's queues, with its roles turned by hand."""

import numpy as np
import pytest
from harness import Rig
from hypothesis import given
from hypothesis import strategies as st
from probes import Delayed

from stampede.runtimes import RUNTIMES
from stampede.runtimes.queued import Predictor, QueuedActors, Trainer
from stampede.training.resolve import resolve


def roles(rig, kind):
    return [role for worker in rig.workers for role in worker.roles if isinstance(role, kind)]


def test_a_full_queue_blocks_actors_and_loses_nothing():
    rig = Rig(Delayed, "ga3c", {"workers": 2, "actors": 4, "batched.queue": 12})
    acting = roles(rig, QueuedActors) + roles(rig, Predictor)
    for turn in range(2000):
        for role in acting:
            role.turn()
        if turn % 100 == 0:
            roles(rig, Trainer)[0].turn()
    assert not any(role.turn() for role in acting)
    pending = sum(channel.pending * channel.width for channel in rig.shared.channels)
    assert pending == 12 + 4  # the queue, and the rollout that each actor holds
    assert rig.counters.steps == 5 * (rig.counters.updates + pending)
    assert rig.counters.metrics.means()["policy_lag"] > 1

    rig.counters.control.set_hold(1)
    assert all(worker.settled for worker in rig.workers)  # blocked actors do not hold up a stop
    for worker in rig.workers:
        worker.drained_state()
    assert rig.counters.steps == 5 * rig.counters.updates


def test_every_prediction_returns_to_the_actor_that_asked():
    settings = {"workers": 3, "actors": 7, "batched.predictors": 1, "network.lstm": 4}
    rig = Rig(Delayed, "ga3c", settings)
    random = np.random.default_rng(0)
    (predictor,) = roles(rig, Predictor)
    predictor.largest_batch = 4
    channels = rig.shared.channels
    for asking in channels, channels[1:], channels[::2]:
        questions = [
            (random.random((each.width, 7), np.float32), random.random((each.width, 8), np.float32)) for each in asking
        ]
        for channel, question in zip(asking, questions, strict=True):
            channel.ask(channel.layout.pack(question[0]), question[1])
        assert predictor.turn()
        for channel, question in zip(asking, questions, strict=True):
            assert not channel.is_asking
            for answer, expected in zip(channel.reply(), predictor.learner.network.predict(*question), strict=False):
                assert answer == pytest.approx(expected, abs=1e-6)
    assert not predictor.turn()


def test_a_trainer_gathers_its_batch_and_empties_it_at_a_barrier():
    rig = Rig(Delayed, "impala", {"actors": 2, "rollout": 3, "batched.gather": 6, "algorithm.actors_per_update": 0})
    while rig.counters.steps < 24:
        rig.workers[0].round()
    assert rig.counters.updates == 1
    rig.counters.control.set_hold(1)
    rig.workers[0].drained_state()
    assert rig.counters.updates == 2


def test_a_free_running_trainer_updates_without_new_steps():
    rig = Rig(Delayed, "dqn-nips", {"replay.capacity": 1000, "evaluation.every": 0})
    while not rig.counters.updates:
        rig.workers[0].round()
    steps = rig.counters.steps
    (trainer,) = roles(rig, Trainer)
    assert steps > 100
    assert all(trainer.turn() for _ in range(10))
    assert (rig.counters.steps, rig.counters.updates) == (steps, 11)


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 4), st.integers(1, 4), st.sampled_from(["cpu", "cuda"]))
def test_every_group_has_one_worker_predictor_and_trainer(workers, actors, predictors, trainers, device):
    batched = {"predictors": predictors, "trainers": trainers}
    flags = {"env": "x", "preset": "ga3c", "workers": workers, "actors": actors, "batched": batched, "device": device}
    placement = RUNTIMES["batched"].place(resolve([flags]))
    groups = list(range(len(placement.groups)))
    processes = placement.workers
    assert [actor for group in placement.groups for actor in group] == list(range(actors))
    assert sorted(worker.group for worker in processes if worker.group is not None) == groups
    assert sorted(group for worker in processes for group in worker.predicts_for) == groups
    assert sorted(group for worker in processes for group in worker.trains_on) == groups
    assert len(processes) <= workers
    assert all(worker.group is not None or worker.predicts_for or worker.trains_on for worker in processes)
    assert device == "cpu" or not any(worker.predicts_for or worker.trains_on for worker in processes[1:])
