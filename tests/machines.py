"""The real server, exchanges and workers of a cluster, turned by hand in one process."""

import asyncio
from types import SimpleNamespace

from harness import Rig

from stampede.config.exploration import Selection
from stampede.networks.building import build_network
from stampede.networks.engines import engine_for
from stampede.runtimes.cluster.exchange import ChangeExchange, Server
from stampede.runtimes.cluster.group import allocate_for_host
from stampede.runtimes.cluster.host import HostSlot
from stampede.runtimes.cluster.server import Copy, Rules, Shard
from stampede.runtimes.roles import job_for
from stampede.runtimes.worker import Worker
from stampede.storage.policy import Policy
from stampede.storage.policy_files import PolicyCard


class Machines:
    def __init__(self, env, preset, settings, count, **options):
        settings = {**settings, "runtime": "cluster", "cluster.mode": "combined"}
        parameters = (shared := Rig(env, preset, settings, False, **options).shared).parameters
        plan = self.spec = shared.spec
        config = plan.config
        self.while_travelling = lambda: None
        rules = Rules(config.cluster, config.optimizer, config.full_horizon, plan.slow_copies, sums=False)
        self.shard = Shard(rules, Copy(parameters.get_state(), 0))
        asyncio.run(self.shard.expect(set(range(count)), 0))
        handle = SimpleNamespace(
            **{name: SimpleNamespace(remote=getattr(self.shard, name)) for name in ("copy", "push")}
        )
        self.states = []
        self.workers = []
        self.exchanges = []
        for number in range(count):
            actors = max(config.actors // count, 1)
            slot = HostSlot(number, 1, number * actors, actors)
            shared = allocate_for_host(plan, len(parameters["weights"]), config.actors, slot)
            exchange = ChangeExchange(number, Server(0, [handle]), config.cluster, shared.parameters, shared.counters)
            exchange._call = self._call
            exchange.turn()
            self.states.append(shared)
            self.workers.append(Worker(job_for(shared), 0, lambda message: None, None))
            self.exchanges.append(exchange)

    def _call(self, server, send):
        self.while_travelling()
        return [asyncio.run(call) for call in send()]

    def train(self, steps):
        """Each machine plays 100 steps, and then pushes."""
        all_counters = [worker.counters for worker in self.workers]
        while (total := sum(counters.own_steps for counters in all_counters)) < steps:
            for worker, exchange in zip(self.workers, self.exchanges, strict=True):
                worker.counters.set_elsewhere(steps=total - worker.counters.own_steps)
                while worker.counters.steps < total + 100:
                    worker.round()
                exchange.turn(is_last=True)

    def weights(self):
        return asyncio.run(self.shard.copy()).vectors["weights"]

    def policy(self):
        plan = self.spec
        spare = engine_for(build_network(plan.network_spec), trained=False)
        spare.load(self.weights())
        kind = {"interface": plan.env_spec, "network": plan.config.network, "head": plan.algorithm.head}
        return Policy(PolicyCard(**kind, selection=Selection(), preset="", steps=0), spare.network)
