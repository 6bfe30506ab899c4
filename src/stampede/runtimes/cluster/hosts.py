"""The hosts of a run: starts one wherever there are cores, hears from each, and notices when one is lost."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from stampede.runtimes.cluster.exchange import Server, is_a_bug
from stampede.runtimes.cluster.host import Host, HostSlot, HostSpec, Report
from stampede.runtimes.cluster.nodes import Inspector, Node, living_nodes
from stampede.runtimes.processes import WorkerLostError
from stampede.util.errors import TrainingError

_START_SECONDS = 120.0  # on top of the timeout, for imports from a slow disk
_STEADY_SECONDS = 60.0
_MOST_EARLY_LOSSES = 3


class ActorShares(NamedTuple):
    actors: int  # shared among the workers that are there at the start
    least_actors: int  # for each worker
    most_workers: int


@dataclass
class Member:
    node: Node
    slot: HostSlot
    actor: Any
    report: Report = field(default_factory=Report)
    messages_received: int = 0
    asked: Any = None  # the report that is on its way
    asked_at: float = 0.0
    started_at: float = field(default_factory=time.monotonic)
    heard_at: float | None = None


class HostPool:
    def __init__(self, spec: HostSpec, shares: ActorShares, inspector: Inspector, note: Callable[[str], None]) -> None:
        self.members: list[Member] = []
        self.former: list[Report] = []  # the last word of each host that is gone
        self._spec = spec
        self._shares = shares
        self._inspector = inspector
        self._note = note
        self._shipped_spec = ray.put(spec)
        self._early_losses: Counter[Node] = Counter()
        self._first_workers = self._slots = self._workers = 0

    def usable_nodes(self) -> list[Node]:
        nodes = living_nodes()
        for mismatch in self._inspector.mismatches(nodes):
            self._note(f"{mismatch} The run goes on without it.")
        return [node for node in nodes if node in self._inspector.accepted]

    def add_hosts(self, server: Server) -> None:
        room = self._shares.most_workers - sum(member.slot.workers for member in self.members)
        wanted: list[tuple[Node, int]] = []
        for node in self.usable_nodes():
            free = node.cores - sum(member.slot.workers for member in self.members if member.node == node)
            while (workers := min(free, room, self._spec.settings.host_workers or free)) > 0:
                wanted.append((node, workers))
                free -= workers
                room -= workers
        self._first_workers = self._first_workers or sum(workers for _, workers in wanted)
        for node, workers in wanted:
            slot = self._next_slot(workers)
            actor = ray.remote(Host).options(**node.options(workers)).remote(self._shipped_spec, slot, server)
            self.members.append(Member(node, slot, actor))

    def _next_slot(self, workers: int) -> HostSlot:
        """No actor's number is used twice, so every host plays games of its own."""
        each = max(self._shares.actors / self._first_workers, self._shares.least_actors, 1)
        first, end = (math.floor(each * count + 1e-9) for count in (self._workers, self._workers + workers))
        self._slots += 1
        self._workers += workers
        return HostSlot(self._slots, workers, first, end - first)

    def listen(self, seconds: float) -> list[Any]:
        """Wait at most this long for a report. Return the workers' new messages."""
        asked = [member.asked for member in self.members if member.asked is not None]
        if asked:
            ray.wait(asked, timeout=seconds)
            arrived, _ = ray.wait(asked, num_returns=len(asked), timeout=0)
        else:
            time.sleep(seconds)
            arrived = []
        messages: list[Any] = []
        for member in self.members[:]:
            if member.asked in arrived:
                messages += self._hear(member)
            silent_since = member.heard_at or member.started_at + _START_SECONDS
            # Counted from the question too, because the supervisor may have been busy or asleep.
            silence = time.monotonic() - max(silent_since, member.asked_at)
            if member in self.members and member.asked is not None and silence > self._spec.settings.timeout:
                self.remove(member, "it does not answer" if member.heard_at else "another job may hold its cores")
        return messages

    def _hear(self, member: Member) -> list[Any]:
        asked = member.asked
        member.asked = None
        try:
            report: Report = ray.get(asked)
        except ray.exceptions.RayError as error:
            if is_a_bug(error):
                raise TrainingError(f"The host on {member.node.address} failed:\n{error}") from None
            # An actor that is merely unavailable may come back.
            silence = time.monotonic() - (member.heard_at or member.started_at)
            if isinstance(error, ray.exceptions.ActorDiedError) or silence > self._spec.settings.timeout:
                self.remove(member, "its process or its machine is gone")
            return []
        if report.is_ready and not member.report.is_ready:
            workers = f"{member.slot.workers} worker{'s' * (member.slot.workers > 1)}"
            self._note(f"Host {member.slot.number} on {member.node.address} has joined with {workers}.")
        member.report = report
        member.heard_at = time.monotonic()
        member.messages_received += len(report.messages)
        if isinstance(report.failure, WorkerLostError):
            self.remove(member, str(report.failure).rstrip("."))
        elif report.failure is not None:
            raise type(report.failure)(f"On {member.node.address}: {report.failure}")
        elif report.is_done:
            self.remove(member, None)
        return report.messages

    def remove(self, member: Member, cause: str | None) -> None:
        """Without a cause, the host has merely finished."""
        ray.kill(member.actor)
        self.members.remove(member)
        self.former.append(member.report)
        if cause is not None:
            text = f"Host {member.slot.number} on {member.node.address} was lost: {cause}."
            is_early = time.monotonic() - member.started_at < _STEADY_SECONDS
            self._early_losses[member.node] = self._early_losses[member.node] + 1 if is_early else 0
            if self._early_losses[member.node] >= _MOST_EARLY_LOSSES * math.ceil(
                member.node.cores / member.slot.workers
            ):
                raise TrainingError(f"{text} Hosts there keep failing soon after they start.")
            self._note(text)
