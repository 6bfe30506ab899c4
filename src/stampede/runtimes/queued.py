"""The roles of the `batched` runtime (Babaeizadeh et al. 2017): actors, predictors and trainers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stampede.algorithms.role import Role
from stampede.algorithms.rollout import Rollout
from stampede.frames import concatenate
from stampede.optim.learner import Learner
from stampede.runtimes.collector import RolloutCollector
from stampede.runtimes.learning import Learning
from stampede.runtimes.state import Channel
from stampede.util.counters import Counters


@dataclass
class QueuedActors(Role):
    """Actors without a network: they ask a predictor, and write rollouts straight into the queue."""

    name = "actors"
    collector: RolloutCollector
    random: np.random.Generator
    channel: Channel
    counters: Counters
    settled: bool = True  # between rollouts

    def turn(self) -> bool:
        channel = self.channel
        if self.settled:
            slot = channel.free_slot() if self.counters.is_open and self.collector.steps_left else None
            if slot is None:
                return False
            self.collector.begin(slot)
            self.settled = False
        elif channel.is_asking:
            return False
        elif self.collector.advance(*channel.reply()):
            channel.submit()
            self.settled = True
            return True
        channel.ask(*self.collector.inputs())
        return True

    def get_state(self) -> dict[str, Any]:
        return {"actors": self.collector.get_state(), "random": self.random.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self.collector.set_state(state["actors"])
        self.random.bit_generator.state = state["random"]

    def close(self) -> None:
        self.collector.close()


@dataclass
class Predictor(Role):
    """Runs the network on whatever is waiting, and routes each answer back to those who asked."""

    name = "predictor"
    channels: list[Channel]
    learner: Learner
    largest_batch: int = 128

    def turn(self) -> bool:
        asking = [channel for channel in self.channels if channel.is_asking]
        if not asking:
            return False
        self.learner.pull()
        observations, states = _joined([channel.question() for channel in asking])
        parts = [slice(begin, begin + self.largest_batch) for begin in range(0, len(states), self.largest_batch)]
        outputs = _joined([self.learner.acting.predict(observations[part], states[part]) for part in parts])
        self.learner.counters.metrics.record("prediction_batch", len(states) / len(parts), len(parts))
        begin = 0
        for channel in asking:
            scores, values, next_states = (output[begin : begin + channel.width] for output in outputs)
            channel.answer(scores, values, next_states, self.learner.version)
            begin += channel.width
        return True


def _joined(parts: Sequence[Sequence[Any]]) -> Sequence[Any]:
    return parts[0] if len(parts) == 1 else [concatenate(arrays) for arrays in zip(*parts, strict=True)]


@dataclass
class Trainer(Learning):
    """Learns from queued rollouts, and from replay if the algorithm does that between them."""

    channels: list[Channel]
    gather: int
    gathered: list[Rollout] = field(default_factory=list)

    def turn(self) -> bool:
        is_open = self.learner.counters.is_open
        took = self._take()
        width = sum(rollout.width for rollout in self.gathered)
        # At a barrier no more will come, and nothing may be left behind.
        if width >= self.gather or (width and not took and self.learner.counters.control.hold):
            self.learner.pull()
            self.learn(self.gathered[0] if len(self.gathered) == 1 else Rollout.join(self.gathered))
            self.gathered = []
        elif not took and is_open and self.algorithm.runs_freely:
            self.learner.pull()
            return self.apply(self.algorithm.updates(None), None)
        return took

    def _take(self) -> bool:
        for index, channel in enumerate(self.channels):
            if channel.pending:
                waiting = sum(each.pending * each.width for each in self.channels)
                self.learner.counters.metrics.record("training_queue", waiting)
                self.gathered.append(Rollout.join([Rollout.over(channel.oldest(), channel.layout)]))
                channel.release()
                self.channels.append(self.channels.pop(index))  # so that no group is starved
                return True
        return False
