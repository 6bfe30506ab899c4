"""Steps a group of actors' environments, and writes what happens into a rollout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stampede.algorithms.adviser import Adviser
from stampede.algorithms.checks import check_choices
from stampede.algorithms.modules import is_users
from stampede.algorithms.rollout import Rollout
from stampede.envs.process import generator_states, restore_generators
from stampede.envs.states import write_states
from stampede.envs.vector import Driver
from stampede.frames import Frames
from stampede.networks.engines import frozen
from stampede.ops.actions import Explorer, paced_steps
from stampede.runtimes.base import Stream
from stampede.runtimes.state import SharedState
from stampede.runtimes.worker import Games, Notice, Send

Choose = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # from scores and each actor's ε

DEAD_NETWORK = (
    "Warning: The network gives the same output whatever it observes. Its ReLUs have probably died, and then it cannot "
    "learn any more. If it has found hardly any rewards, start again with a longer exploration.mixture. Otherwise try "
    "a lower optimizer.lr or, on Atari's gray frames, network.input=foreground."
)
_INTERVAL = 31  # steps between checks; a prime, so that they fall on every part of a rollout
_CHECKS = 100  # that must fail in a row


class LivenessCheck:
    """Notices a network whose ReLUs have died. Its losses look ordinary, so a run would go on for hours in vain.

    Now and then it compares the first actor's outputs at two steps in a row.
    """

    def __init__(self) -> None:
        self._steps = 0
        self._failures = 0
        self._earlier: tuple[np.ndarray, np.ndarray, int] | None = None

    def should_warn(self, frames: Frames, scores: np.ndarray, version: int) -> bool:
        """Call it at every step. It is true at most once."""
        self._steps += 1
        if self._steps % _INTERVAL == 0 and version > 0 and self._failures < _CHECKS:
            self._earlier = np.array(frames[:1]), scores[0].copy(), version
        elif self._earlier is not None:
            earlier_frames, earlier_scores, earlier_version = self._earlier
            self._earlier = None
            if version == earlier_version and not np.array_equal(frames[:1], earlier_frames):
                self._failures = self._failures + 1 if np.array_equal(scores[0], earlier_scores) else 0
                return self._failures == _CHECKS
        return False


class RolloutCollector:
    def __init__(
        self, shared: SharedState, group: int, choose: Choose, random: np.random.Generator, send: Send
    ) -> None:
        spec = shared.spec
        config = spec.config
        self._numbers = shared.placement.groups[group]
        self._first_actor = shared.first_actor + self._numbers[0]
        self._counters = shared.counters
        self._warmup = config.warmup
        self._horizon = config.full_horizon
        self._steps_per_reward = config.exploration.steps_per_reward
        self._first_env_state = spec.first_env_state
        self._choose = choose
        self._checks_choices = is_users(spec.algorithm) and not spec.env_spec.action_space
        self._send = send
        self.steps_left = spec.steps_for_each_actor
        self._driver = Driver(
            spec.open([shared.seed(Stream.GAMES, actor) for actor in self._numbers]), 2 * config.network.lstm
        )
        self._explorer = Explorer(config.exploration, len(self._numbers), random)
        self._zeros = np.zeros(len(self._numbers))
        self._firsts = np.ones(len(self._numbers), np.bool_)
        self._reports_q = spec.algorithm.head == "q"
        self._liveness = LivenessCheck() if self._first_actor == 0 else None
        self._adviser = None
        if spec.adviser is not None:
            noop = spec.env_spec.actions.index(0) if 0 in spec.env_spec.actions else None
            self._adviser = Adviser(
                frozen(spec.adviser), config.adviser, noop, len(self._numbers), random, self._counters
            )

    def begin(self, buffers: dict[str, np.ndarray]) -> Rollout:
        if (excess := len(buffers["actions"]) - self.steps_left) > 0:
            buffers = {name: array if name == "actors" else array[: -int(excess)] for name, array in buffers.items()}
        self.steps_left -= len(buffers["actions"])
        self._rollout = rollout = Rollout.over(buffers, self._driver.envs.layout)
        self._time = 0
        self._chosen_total = 0.0
        self._renew_epsilons()
        # Few steps bring an ending, and writing only those keeps the others quick.
        for array in rollout.terminated, rollout.truncated, rollout.firsts, buffers["final_spans"]:
            array.fill(0)
        rollout.actors[0] = self._numbers
        rollout.states[0] = self._driver.states
        rollout.firsts[0] = self._firsts
        rollout.frames.put(0, self._driver.frames)
        self._firsts.fill(False)
        return rollout

    def _renew_epsilons(self) -> None:
        steps = max(self._counters.steps - self._warmup, 0)
        seconds = self._counters.control.seconds
        if self._steps_per_reward and steps:
            paced = paced_steps(steps, self._counters.metrics.counts()["reward_count"], self._steps_per_reward)
            seconds *= paced / steps
            steps = paced
        self._epsilons = self._explorer.epsilons(self._horizon.position(steps, seconds))

    def inputs(self) -> tuple[Frames, np.ndarray]:
        """The observations and recurrent states that await a prediction."""
        return self._driver.frames, self._driver.states

    def advance(self, scores: np.ndarray, values: np.ndarray, states: np.ndarray, version: int) -> bool:
        """Take one step in every environment. Return whether that completed the rollout."""
        rollout = self._rollout
        driver = self._driver
        t = self._time
        if self._liveness and self._liveness.should_warn(driver.frames, scores, version):
            self._send(Notice(DEAD_NETWORK))
        holds = self._explorer.longest_hold > 1
        epsilons = self._explorer.raised_where_low(self._epsilons, values)
        choices = self._choose(scores, self._zeros if holds else epsilons)
        if self._checks_choices:
            check_choices(choices, scores)
        actions, rollout.log_probabilities[t] = choices
        if holds:
            self._explorer.hold(actions, epsilons, scores.shape[1])
        if self._adviser:
            self._adviser.advise(driver.frames, scores, actions, rollout.log_probabilities[t])
        if rollout.env_states.size:
            write_states(driver.envs.packed_states(), self._first_env_state, rollout.env_states[t])
        rollout.actions[t] = actions
        rollout.values[t] = values
        rollout.versions[t] = version
        if self._reports_q:
            self._chosen_total += sum(map(list.__getitem__, scores.tolist(), actions.tolist()))
        self._counters.add_steps(len(actions))
        if driver.step(actions, states):
            self._end_episodes(states)
        rollout.rewards[t] = driver.envs.rewards
        rollout.frames.put((t + 1) * len(actions), driver.frames)
        if states.size:
            rollout.states[t + 1] = driver.states
        if self._adviser:
            rollout.bonuses[t] = self._adviser.bonuses(rollout.rewards[t], rollout.terminated[t], rollout.truncated[t])
        self._time += 1
        if self._time == len(rollout.actions):
            self._report(epsilons)
        return self._time == len(rollout.actions)

    def _end_episodes(self, states: np.ndarray) -> None:
        rollout = self._rollout
        envs = self._driver.envs
        t = self._time
        rollout.terminated[t] = envs.terminated
        rollout.truncated[t] = envs.truncated
        (rollout.firsts[t + 1] if t + 1 < len(rollout.firsts) else self._firsts)[:] = envs.game_over
        for column in np.flatnonzero(envs.terminated | envs.truncated).tolist():
            if envs.truncated[column]:
                rollout.final_frames.put(t * rollout.width + column, envs.finals[column])
                rollout.final_states[t, column] = states[column]
            self._explorer.episode_ended(column)
        self._renew_epsilons()

    def _report(self, epsilons: np.ndarray) -> None:
        self._counters.metrics.record("epsilon", sum(epsilons.tolist()) / len(self._numbers))
        if self._reports_q:
            self._counters.metrics.record("chosen_q", self._chosen_total / self._rollout.rewards.size)
        if self._steps_per_reward:
            self._counters.metrics.record("reward_count", int(np.count_nonzero(self._rollout.rewards)))
        if self._driver.games:
            self._send(Games([game._replace(actor=self._first_actor + game.actor) for game in self._driver.games]))
            self._driver.games.clear()

    def get_state(self) -> dict[str, Any]:
        return {
            "envs": self._driver.envs.get_state(),
            "generators": generator_states(),
            "states": self._driver.states,
            "firsts": self._firsts,
            "schedules": self._explorer.schedules,
            "holds": self._explorer.holds,
            "potentials": self._adviser.potentials if self._adviser else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._explorer.schedules[:] = state["schedules"]
        self._explorer.holds[:] = state["holds"]
        if any(each is None for each in state["envs"]):
            self._send(Notice("This environment has no snapshots, so the run goes on with fresh games."))
            return
        self._driver.envs.set_state(state["envs"])
        if state["generators"] is not None:
            restore_generators(state["generators"])
        self._driver.states[:] = state["states"]
        self._firsts[:] = state["firsts"]
        if self._adviser:
            self._adviser.potentials[:] = state["potentials"]

    def close(self) -> None:
        self._driver.envs.close()
