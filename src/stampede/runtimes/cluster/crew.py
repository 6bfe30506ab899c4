"""The cluster as the supervisor sees it."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ray

from stampede.errors import TrainingError
from stampede.runtimes.cluster.host import Kit, Orders, Report
from stampede.runtimes.cluster.keeper import Keeper
from stampede.runtimes.cluster.nodes import Inspector
from stampede.runtimes.cluster.roster import Member, Roster, Staffing
from stampede.runtimes.cluster.server import Rules
from stampede.runtimes.local import LocalCrew
from stampede.runtimes.parameters import SharedParameters
from stampede.runtimes.worker import Crew, Job, Send

_REPORT_SECONDS = 0.2
_RECRUIT_SECONDS = 2.0
_STRAGGLER_SECONDS = 10.0  # how long the start, a checkpoint or the end waits for a silent machine


class Mission(NamedTuple):
    kit: Kit
    staffing: Staffing
    rules: Rules
    parameters: SharedParameters  # the supervisor's
    actors: int  # at the start


@contextlib.contextmanager
def _explaining_ray() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        raise TrainingError(f"The cluster's head no longer answers: {error}") from error


class ClusterCrew(Crew):
    """Hosts act and learn. The job's own roles, which only evaluate, run in the supervisor's process."""

    columns = "machines", "staleness", "bytes_per_step", "push_count", "dropped_push_count"

    def __init__(self, mission: Mission, inspector: Inspector, note: Callable[[str], None]) -> None:
        self._mission, self._note, self.actors = mission, note, mission.actors
        self._roster = Roster(mission.kit, mission.staffing, inspector, note)
        self._keeper: Keeper | None = None
        self._here = LocalCrew()
        self._has_begun = self._is_stopping = False
        self._first_ready_at = math.inf
        self._last_machines = 0  # for the row that is logged once all have stopped
        self._logged: Counter[str] = Counter()

    def start(self, job: Job, states: list[Any] | None, receive: Send) -> None:
        self._job, self._states, self._receive, self._restored = job, states, receive, job.tally.state()
        rules, parameters = self._mission.rules, self._mission.parameters
        self._keeper = Keeper(rules, parameters, job.tally.updates, self._roster.usable_nodes, self._note)
        self._roster.recruit(self._keeper.server)
        self._recruited_at = self._staffed_at = time.monotonic()
        if not self._roster.members:
            self._note("The cluster has no free cores. Waiting for a machine to join.")

    @_explaining_ray()
    def advance(self) -> None:
        self._poll()
        keeper, now = self._keeper, time.monotonic()
        assert keeper is not None
        if now - self._recruited_at >= _RECRUIT_SECONDS:
            self._recruited_at = now
            self._roster.recruit(keeper.server)
        if self._roster.members:
            self._staffed_at = now
        elif now - self._staffed_at > self._job.patience:
            raise TrainingError(f"The cluster has had no machine to work on for {self._job.patience:.0f} s.")
        if self._has_begun:
            self._here.advance()
        elif working := self._working():
            self._first_ready_at = min(self._first_ready_at, now)
            if len(working) == len(self._roster.members) or now - self._first_ready_at > _STRAGGLER_SECONDS:
                self._begin()

    def _begin(self) -> None:
        self._has_begun = True
        self._here.start(self._job, self._states, self._receive)

    def _working(self) -> list[Member]:
        return [member for member in self._roster.members if member.report.is_ready]

    def _poll(self, wants_copy: bool = False) -> None:
        keeper, roster = self._keeper, self._roster
        assert keeper is not None
        period = min(_REPORT_SECONDS, self._mission.kit.settings.interval)
        for member in roster.members:
            if member.asked is None and time.monotonic() - member.asked_at >= period:
                member.asked, member.asked_at = member.actor.report.remote(self._orders(member)), time.monotonic()
        messages = roster.listen(period / 4)
        keeper.expect({member.post.number for member in self._working()})
        keeper.tend(wants_copy)
        current = [each.report.updates for each in roster.members if each.report.generation == keeper.server.generation]
        self._count(max([keeper.updates, *current]))
        for message in messages:
            self._receive(message)

    def _orders(self, member: Member) -> Orders:
        assert self._keeper is not None
        tally, server, machines = self._job.tally, self._keeper.server, max(len(self._working()), 1)
        limit = None
        if not self._has_begun:
            limit = 0
        elif tally.budget is not None:  # each may take its share of what is left, until it is next asked
            limit = tally.steps + math.ceil((tally.budget - tally.steps) / machines)
        replacement = server if member.report.generation != server.generation else None
        return Orders(
            tally.steps - member.report.steps, limit, machines, member.messages_received, self._is_stopping, replacement
        )

    def _reports(self) -> list[Report]:
        return [*self._roster.former, *(member.report for member in self._roster.members)]

    def _count(self, updates: int) -> None:
        totals = {
            name: sum((getattr(report, name) for report in self._reports()), self._restored[name])
            for name in ("steps", "sums")
        }
        self._job.tally.load_state({**totals, "updates": updates})

    def scalars(self) -> dict[str, float | None]:
        assert self._keeper is not None
        totals = Counter(steps=self._job.tally.steps - self._restored["steps"], bytes=self._keeper.bytes_copied)
        for report in self._reports():
            totals.update(report.traffic)
        recent, self._logged = totals - self._logged, totals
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
        roster, self._is_stopping, self._last_machines = self._roster, True, len(self._working())
        deadline = time.monotonic() + _STRAGGLER_SECONDS
        while roster.members:
            self._poll()
            for member in roster.members[:]:
                if not member.report.is_ready or time.monotonic() > deadline:
                    roster.dismiss(member, None)
        self._copy_server()
        if not self._has_begun:
            self._begin()
        return self._here.hold(finishing)

    def _copy_server(self) -> None:
        keeper, since = self._keeper, time.monotonic()
        assert keeper is not None
        while keeper.copied_at < since and time.monotonic() - since < _STRAGGLER_SECONDS:
            self._poll(wants_copy=True)
        self._count(keeper.updates)

    def close(self) -> None:
        self._here.close()
        with contextlib.suppress(ray.exceptions.RayError):  # without a head there is nothing left to stop
            for member in self._roster.members[:]:
                self._roster.dismiss(member, None)
            if self._keeper is not None:
                self._keeper.close()
