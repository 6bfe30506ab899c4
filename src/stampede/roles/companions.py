"""The roles that share a worker's learner: demonstrations, self-imitation and LiDER's refresher."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stampede.algorithms.base import Algorithm
from stampede.roles.demonstrator import Demonstrator
from stampede.roles.imitator import Imitator
from stampede.roles.learning import Onlookers
from stampede.roles.refresher import Refresher
from stampede.roles.rehearsal import Rehearsal
from stampede.roles.streams import Stream
from stampede.runtimes.learner import Learner
from stampede.runtimes.parameters import frozen
from stampede.runtimes.worker import Role

if TYPE_CHECKING:
    from stampede.roles.casting import Casting


class Companions(NamedTuple):
    before: list[Role]  # their turns come before the learner's own
    after: list[Role]
    onlookers: Onlookers


def companions(casting: "Casting", number: int, algorithm: Algorithm, learner: Learner) -> Companions:
    config, bellman, past, guides = casting.config, algorithm.bellman, casting.past, casting.guides
    learners = [index for index, seat in enumerate(casting.placement.seats) if seat.trains_on]
    before: list[Role] = []
    after: list[Role] = []
    onlookers = []
    if guides.lessons is not None:
        settings, random = config.demos, np.random.default_rng(casting.seed(Stream.DEMONSTRATING, number))
        warmup = 0 if casting.first_step else -(-settings.warmup // len(learners))
        rehearsal = Rehearsal(algorithm, learner, settings.entropy_weight)
        demonstrator = Demonstrator(settings, guides.lessons, warmup, bellman, learner, rehearsal, random)
        before.append(demonstrator)
        onlookers.append(demonstrator.observe)
    if past is not None and config.imitation is not None:
        random = np.random.default_rng(casting.seed(Stream.IMITATION, number))
        imitator = Imitator(config.imitation, config.refresher, past, bellman, learner, random)
        after.append(imitator)
        onlookers.append(imitator.observe)
    if past is not None and config.refresher is not None and number == learners[-1]:
        playing, acting = casting.seed(Stream.REFRESHING, 0).spawn(2)
        env, lane = casting.task.make(playing, training=True), 0 if past.r else config.actors
        tools = bellman, learner, Rehearsal(algorithm, learner), np.random.default_rng(acting)
        after.append(Refresher(config.refresher, past, lane, env, guides.teacher and frozen(guides.teacher), *tools))
    return Companions(before, after, onlookers)
