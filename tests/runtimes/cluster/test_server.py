"""The parameter server and the hosts' exchanges with it, without Ray."""

import asyncio

import numpy as np
import pytest
from harness import Rig
from machines import Machines
from probes import Delayed, greedy_score
from recipes import RECIPES, probe_for

from stampede.config.schedule import Horizon
from stampede.config.schema import Cluster, Optimizer
from stampede.optim.copies import TargetNetwork
from stampede.optim.parameters import SharedParameters
from stampede.runtimes.cluster.server import Copy, Push, Rules, Shard, join, split

SIZE = 128
# With α = 0 and a huge ε under the root, a step is −lr·g/1000.
DESCENT = Optimizer(name="rmsprop", lr=1000, alpha=0, epsilon=1e6)


def shard(slow_copies=(), sums=False, **settings):
    state = SharedParameters(np.zeros(SIZE, np.float32), DESCENT, has_target=True).get_state()
    return Shard(Rules(Cluster(**settings), DESCENT, Horizon(1000), list(slow_copies), sums), Copy(state, 0))


def push(value, host=1, number=1, version=0, count=1, kind="gradient"):
    return Push(host, number, version, 0, count, {kind: np.full(SIZE, value, np.float32)})


def answer(server, *arguments, **options):
    reply = asyncio.run(server.push(push(*arguments, **options)))
    return pytest.approx(reply.weights[0], abs=1e-4), *reply[1:]


def test_each_push_is_applied_on_arrival_and_at_most_once():
    server = shard(mode="async")
    assert answer(server, 1) == answer(server, 1) == (-1, 1, 0, True)
    assert answer(server, 2, host=2) == (-3, 2, 1, True)
    assert answer(server, 4, number=2, version=2) == (-7, 3, 0, True)
    assert answer(server, 1)[:2] == (-7, 3)  # a late copy of the first


def test_a_push_beyond_the_bound_is_dropped_and_gets_fresh_weights():
    server = shard(mode="async", max_staleness=1)
    assert [answer(server, 1, host=host) for host in (1, 2, 3)] == [
        (-1, 1, 0, True),
        (-2, 2, 1, True),
        (-2, 2, 2, False),
    ]


@pytest.mark.parametrize(("sums", "expected"), [(True, -9), (False, -3)])
def test_a_round_waits_for_every_host_that_is_still_there(sums, expected):
    async def scenario():
        server = shard(sums=sums, mode="sync")
        await server.expect({1, 2, 3}, 1)
        await server.expect({1}, 0)  # overtaken
        pushes = push(1), push(8, host=2, count=2), push(1)
        waiting = [asyncio.create_task(server.push(each)) for each in pushes]
        assert not (await asyncio.wait(waiting, timeout=0.01))[0]
        await server.expect({1, 2}, 2)
        return await asyncio.gather(*waiting)

    for reply in asyncio.run(scenario()):
        assert (reply.weights[0], reply.updates) == (pytest.approx(expected, abs=1e-3), 1)


def test_changes_are_scaled_by_the_number_of_machines_and_move_the_target():
    server = shard([TargetNetwork(10)])
    assert answer(server, 1, count=7, kind="change") == (1, 7, 0, True)
    assert not asyncio.run(server.copy()).vectors["target"].any()
    asyncio.run(server.expect({1, 2, 3}, 0))
    assert answer(server, 1, host=2, count=4, kind="change") == (1.5, 11, 7, True)
    assert (asyncio.run(server.copy()).vectors["target"] == 1.5).all()


@pytest.mark.parametrize("shards", [1, 2, 3, 5])
def test_shards_join_into_the_whole(shards):
    vectors = {"weights": np.arange(3 * 64), "mean": np.zeros(0), "target_number": np.array([4])}
    np.testing.assert_equal(join([Copy(part, 9) for part in split(vectors, shards)]), (vectors, 9))


def test_what_a_machine_learns_while_its_push_travels_goes_with_the_next():
    machines = Machines(Delayed, "a2c", {}, count=1)
    weights = machines.states[0].parameters["weights"]
    start = machines.weights().copy()

    def learn():
        weights[:] += 1
        machines.states[0].counters.add_update()

    learn()
    machines.while_travelling = learn
    machines.exchanges[0].turn(is_last=True)
    assert (machines.weights() - start, weights - start) == (pytest.approx(1, abs=1e-5), pytest.approx(2, abs=1e-5))
    machines.while_travelling = lambda: None
    machines.exchanges[0].turn(is_last=True)
    assert machines.weights() - start == pytest.approx(2, abs=1e-5)
    assert machines.states[0].counters.updates == 2


def test_a_machine_takes_up_weights_that_were_zero_until_another_changed_them():
    machines = Machines("pong", "fast", {"actors": 2, "replay.capacity": 1000}, count=2)
    learner = machines.workers[1].roles[0].learner
    learner.pull()
    assert (learner.own.weights == 0).mean() > 0.4
    machines.states[0].parameters["weights"][:] = 1
    machines.states[0].counters.add_update()
    for exchange in machines.exchanges:
        exchange.turn(is_last=True)
    learner.pull()
    assert learner.own.weights == pytest.approx(machines.weights(), abs=1e-6)
    assert learner.own.weights.all()


def test_machines_play_games_of_their_own_and_share_out_the_replay():
    machines = Machines("pong", "fast-gray", {"actors": 2, "replay.capacity": 1000}, count=2)
    states = [worker.roles[0].get_state()["actors"]["envs"][0]["random"] for worker in machines.workers]
    assert states[0] != states[1]
    assert [shared.spec.config.replay.capacity for shared in machines.states] == [500, 500]
    assert machines.states[0].spec.config.optimizer.beta1 == 0.5
    assert Rig("pong", "fast-gray", {"runtime": "cluster"}, start=False).shared.replay is None


@pytest.mark.slow
@pytest.mark.parametrize("preset", RECIPES)
def test_every_algorithm_learns_on_two_machines(preset):
    probe = probe_for(preset)
    machines = Machines(probe, preset, RECIPES[preset], count=2)
    machines.train(steps=6000)
    if greedy_score(machines.policy(), probe()) < 1:
        machines.train(steps=12_000)
    assert greedy_score(machines.policy(), probe()) == 1
    assert all(exchange.traffic["staleness"] for exchange in machines.exchanges)
