"""The cluster as the supervisor sees it, and how a run becomes each machine's own job."""

import contextlib
import dataclasses
import functools
import io
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np
import ray

from stampede.config.schema import MOST_WORKERS
from stampede.optim.outbox import Outbox
from stampede.optim.parameters import SharedParameters
from stampede.runtimes.base import Runtime, preloads
from stampede.runtimes.cluster.host import HostSlot, HostSpec, Orders, Report
from stampede.runtimes.cluster.hosts import ActorShares, HostPool, Member
from stampede.runtimes.cluster.monitor import ServerMonitor
from stampede.runtimes.cluster.nodes import Inspector
from stampede.runtimes.cluster.server import Rules
from stampede.runtimes.local import LocalGroup
from stampede.runtimes.state import RunSpec, SharedState, allocate
from stampede.runtimes.worker import Job, Send, WorkerGroup
from stampede.util.errors import TrainingError
from stampede.util.shared import SharedArrays

_REPORT_SECONDS = 0.2
_RECRUIT_SECONDS = 2.0
_MOST_BETA1 = 0.5  # of Adam in `combined` mode, where stale updates act as momentum of their own
_STRAGGLER_SECONDS = 10.0  # how long the start, a checkpoint or the end waits for a silent machine


@contextlib.contextmanager
def _explaining_ray() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        raise TrainingError(f"The cluster's head no longer answers: {error}") from error


class ClusterGroup(WorkerGroup):
    """Hosts act and learn. The job's own roles, which only evaluate, run in the supervisor's process."""

    columns = "machines", "staleness", "bytes_per_step", "push_count", "dropped_push_count"

    def __init__(
        self, hosts: HostPool, rules: Rules, parameters: SharedParameters, actors: int, note: Callable[[str], None]
    ) -> None:
        self._hosts = hosts
        self._rules = rules
        self._parameters = parameters  # the supervisor's
        self.actors = actors  # at the start
        self._note = note
        self._monitor: Any = None  # a `ServerMonitor`, from the start on
        self._here = LocalGroup()
        self._has_begun = self._is_stopping = False
        self._first_ready_at = math.inf
        self._last_machines = 0  # for the row that is logged once all have stopped
        self._logged: Counter[str] = Counter()

    def start(self, job: Job, states: list[Any] | None, receive: Send) -> None:
        self._job = job
        self._states = states
        self._receive = receive
        self._restored = job.counters.get_state()
        self._monitor = ServerMonitor(
            self._rules, self._parameters, job.counters.updates, self._hosts.usable_nodes, self._note
        )
        self._hosts.add_hosts(self._monitor.server)
        self._recruited_at = self._staffed_at = time.monotonic()
        if not self._hosts.members:
            self._note("The cluster has no free cores. Waiting for a machine to join.")

    @_explaining_ray()
    def advance(self) -> None:
        self._poll()
        now = time.monotonic()
        if now - self._recruited_at >= _RECRUIT_SECONDS:
            self._recruited_at = now
            self._hosts.add_hosts(self._monitor.server)
        if self._hosts.members:
            self._staffed_at = now
        elif now - self._staffed_at > self._job.patience:
            raise TrainingError(f"The cluster has had no machine to work on for {self._job.patience:.0f} s.")
        if self._has_begun:
            self._here.advance()
        elif working := self._working():
            self._first_ready_at = min(self._first_ready_at, now)
            if len(working) == len(self._hosts.members) or now - self._first_ready_at > _STRAGGLER_SECONDS:
                self._begin()

    def _begin(self) -> None:
        self._has_begun = True
        self._here.start(self._job, self._states, self._receive)

    def _working(self) -> list[Member]:
        return [member for member in self._hosts.members if member.report.is_ready]

    def _poll(self, wants_copy: bool = False) -> None:
        monitor = self._monitor
        hosts = self._hosts
        period = min(_REPORT_SECONDS, self._rules.settings.interval)
        for member in hosts.members:
            if member.asked is None and time.monotonic() - member.asked_at >= period:
                member.asked = member.actor.report.remote(self._orders(member))
                member.asked_at = time.monotonic()
        messages = hosts.listen(period / 4)
        monitor.expect({member.slot.number for member in self._working()})
        monitor.tend(wants_copy)
        current = [each.report.updates for each in hosts.members if each.report.generation == monitor.server.generation]
        self._count(max([monitor.updates, *current]))
        for message in messages:
            self._receive(message)

    def _orders(self, member: Member) -> Orders:
        counters = self._job.counters
        server = self._monitor.server
        machines = max(len(self._working()), 1)
        limit = None
        if not self._has_begun:
            limit = 0
        elif counters.control.budget is not None:  # each may take its share of what is left, until it is next asked
            limit = counters.steps + math.ceil((counters.control.budget - counters.steps) / machines)
        replacement = server if member.report.generation != server.generation else None
        return Orders(
            counters.steps - member.report.steps,
            limit,
            machines,
            member.messages_received,
            self._is_stopping,
            replacement,
            counters.control.seconds,
        )

    def _reports(self) -> list[Report]:
        return [*self._hosts.former, *(member.report for member in self._hosts.members)]

    def _count(self, updates: int) -> None:
        totals = {
            name: sum((getattr(report, name) for report in self._reports()), self._restored[name])
            for name in ("steps", "sums")
        }
        self._job.counters.set_state({**totals, "updates": updates})

    def scalars(self) -> dict[str, float | None]:
        totals = Counter(steps=self._job.counters.steps - self._restored["steps"], bytes=self._monitor.bytes_copied)
        for report in self._reports():
            totals.update(report.traffic)
        recent = totals - self._logged
        self._logged = totals
        if recent["dropped"] > recent["pushes"]:
            self._note("Most pushes are dropped as too stale. Raise cluster.max_staleness, or use fewer machines.")
        return {
            "machines": len(self._working()) or self._last_machines,
            "staleness": recent["staleness"] / recent["pushes"] if recent["pushes"] else None,
            "bytes_per_step": recent["bytes"] / max(recent["steps"], 1),
            "push_count": totals["pushes"],
            "dropped_push_count": totals["dropped"],
        }

    @_explaining_ray()
    def pause(self) -> list[Any]:
        """Machines keep working: a checkpoint holds only the server's state and the counts."""
        self._copy_server()
        return self._here.pause()

    @_explaining_ray()
    def hold(self, finishing: Callable[[], bool]) -> list[Any]:
        self._is_stopping = True
        self._last_machines = len(self._working())
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        while self._hosts.members:
            self._poll()
            for member in self._hosts.members[:]:
                if not member.report.is_ready or time.monotonic() > deadline:
                    self._hosts.remove(member, None)
        self._copy_server()
        if not self._has_begun:
            self._begin()
        return self._here.hold(finishing)

    def _copy_server(self) -> None:
        since = time.monotonic()
        while self._monitor.copied_at < since and time.monotonic() - since < _STRAGGLER_SECONDS:
            self._poll(wants_copy=True)
        self._count(self._monitor.updates)

    def abandon(self) -> None:
        """What is saved is the supervisor's copy of the server, so take a last one if the server still answers."""
        if self._monitor is None:
            return
        since = time.monotonic()
        with contextlib.suppress(ray.exceptions.RayError, TrainingError):
            while self._monitor.copied_at < since and time.monotonic() - since < _STRAGGLER_SECONDS:
                self._monitor.tend(is_urgent=True)
                time.sleep(_REPORT_SECONDS / 4)
        self._count(self._monitor.updates)

    def close(self) -> None:
        self._here.close()
        with contextlib.suppress(ray.exceptions.RayError):  # without a head there is nothing left to stop
            for member in self._hosts.members[:]:
                self._hosts.remove(member, None)
            if self._monitor is not None:
                self._monitor.close()


def cluster_group(shared: SharedState, note: Callable[[str], None]) -> ClusterGroup:
    config = shared.spec.config
    inspector = Inspector()
    inspector.check_all()
    cores = sum(node.cores for node in inspector.accepted)
    most_workers = min(config.workers or MOST_WORKERS, MOST_WORKERS if config.min_actors_per_worker else config.actors)
    if not config.workers and cores > most_workers:
        note(
            f"The preset's {config.actors} actors can use {most_workers} of the {cores} cores. Raise 'actors' for more."
        )
    actors = max(config.actors, config.min_actors_per_worker * min(cores, most_workers))
    allocator = functools.partial(allocate_for_host, shared.spec, len(shared.parameters["weights"]), actors)
    search_path = [os.path.abspath(folder) for folder in sys.path]
    host = HostSpec(config.cluster, search_path, preloads(config), _pickled(allocator))
    hosts = HostPool(host, ActorShares(config.actors, config.min_actors_per_worker, most_workers), inspector, note)
    sums = getattr(shared.spec.algorithm_settings, "reduction", "mean") == "sum"
    rules = Rules(config.cluster, config.optimizer, config.full_horizon, shared.spec.slow_copies, sums)
    return ClusterGroup(hosts, rules, shared.parameters, actors, note)


def allocate_for_host(spec: RunSpec, weights: int, actors: int, slot: HostSlot) -> SharedState:
    """A Hogwild run with the machine's share of the actors and of each buffer."""
    config = spec.config
    share = min(slot.actors / actors, 1)
    changes: dict[str, Any] = {"evaluation": config.evaluation.changed(every=0)}
    if config.cluster.mode == "combined":
        changes["optimizer"] = config.optimizer.changed(beta1=min(config.optimizer.beta1, _MOST_BETA1))
    for name in "replay", "imitation":
        if (table := getattr(config, name)) is not None:
            changes[name] = table.changed(
                capacity=max(round(table.capacity * share), 100), warmup=round(table.warmup * share)
            )
    config = config.changed(runtime="hogwild", workers=slot.workers, actors=slot.actors, **changes)
    shared = allocate(dataclasses.replace(spec, config=config), Runtime().place(config), np.zeros(weights, np.float32))
    outbox = None if config.cluster.mode == "combined" else Outbox(slot.workers, weights)
    return dataclasses.replace(shared, first_actor=slot.first_actor, outbox=outbox)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Shared memory, as demonstrations are kept in, cannot be shared with another machine."""
        if isinstance(value, SharedArrays):
            return SharedArrays.holding, (value.arrays,)
        return super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()
