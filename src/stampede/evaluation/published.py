"""Published agents' scores, by game and number of steps. data/README.md says where they come from."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from stampede.config.atari import ATARI_100K_STEPS, are_unlike
from stampede.evaluation.scores import read_data
from stampede.util.errors import InputError

PROTOCOL = "dopamine"
CREDIT = "Dopamine (Castro et al. 2018; github.com/google/dopamine, Apache-2.0)"
_RAINBOW = "Dopamine's Rainbow has no noisy layers, dueling or double Q, and a fixed importance exponent"
FRAMES_PER_STEP = 4
FIRST_STEP = 250_000
LAST_STEP = 50_000_000  # the last figure, at 49.75M, is the one that papers give for 50M


class Source(NamedTuple):
    protocol: str
    first_step: int
    last_step: int
    games: str  # "training" or "evaluation"
    credit: str
    seeds: int | None


_DOPAMINE = Source(PROTOCOL, FIRST_STEP, LAST_STEP, "training", CREDIT, 5)
# Actors share the 100,000 steps evenly, so a run may stop a little short of them.
_RERUNS = Source("atari100k", 99_000, ATARI_100K_STEPS, "evaluation", "Agarwal et al. (2021)", 100)
_SOURCES = {"DER": _RERUNS._replace(credit="van Hasselt et al. (2019)", seeds=None), "DrQ(ε)": _RERUNS, "SPR": _RERUNS}


def source_of(agent: str) -> Source:
    return _SOURCES.get(agent, _DOPAMINE)


@cache
def _curves() -> dict[tuple[str, str], tuple[np.ndarray, np.ndarray]]:
    curves = {}
    for row in read_data("published.csv") + read_data("atari100k.csv"):
        key = row.pop("agent"), row.pop("game")
        curves[key] = np.array(list(row), float), np.array(list(row.values()), float)
    return curves


def find_agents(names: str | Sequence[str]) -> list[str]:
    """The agents as their papers spell them."""
    known = {agent.lower().removesuffix("(ε)"): agent for agent, _ in _curves()}
    wanted = [str(name).strip().lower().removesuffix("(ε)") for name in ([names] if isinstance(names, str) else names)]
    for name in wanted:
        if name not in known:
            raise InputError(f"There are no published scores of '{name[:100]}'. Choose from {', '.join(known)}.")
    return [known[name] for name in dict.fromkeys(wanted)]


def label(agent: str) -> str:
    return f"{agent} (published)"


def remarks(agents: Iterable[str]) -> list[str]:
    """What every figure and table of these agents must say."""
    return [_RAINBOW] * ("Rainbow" in agents)


def protocols_of(agents: Iterable[str]) -> list[str]:
    return sorted({source_of(agent).protocol for agent in agents})


def credits_of(agents: Iterable[str]) -> list[str]:
    """A sentence for each source."""
    sources = dict.fromkeys(map(source_of, agents))
    return [f"Published: mean {source.games} scores at equal steps, from {source.credit}." for source in sources]


def has_game(game: str, agent: str = "DQN") -> bool:
    return (agent, game) in _curves()


def score_at(agent: str, game: str, steps: float) -> float | None:
    """On the straight line between the nearest two figures. None beyond them, or for a game that has none."""
    source = source_of(agent)
    if not has_game(game, agent) or not source.first_step <= steps <= source.last_step:
        return None
    return float(np.interp(steps, *_curves()[agent, game]))


def steps_until(agent: str, end: float) -> np.ndarray:
    """Where its curve has corners, if it stops at `end`. A single figure is shown once a curve has come near it."""
    steps = next(steps for (name, _), (steps, _) in _curves().items() if name == agent)
    if len(steps) == 1:
        return steps[steps <= 1.1 * end]
    end = min(end, LAST_STEP)
    return np.append(steps[steps < end], end) if end >= FIRST_STEP else np.zeros(0)


def caveats(agents: Iterable[str], games: Sequence[str], protocols: Sequence[str], steps: Sequence[float]) -> list[str]:
    """Why runs on these games, under these protocols and of these lengths, lack a fair published figure."""
    found = []
    for agent in agents:
        source = source_of(agent)
        if lacking := [game for game in dict.fromkeys(games) if not has_game(game, agent)]:
            found.append(f"There are no published scores on {', '.join(lacking)}.")
        if unlike := sorted({each for each in protocols if are_unlike([each, source.protocol])}):
            found.append(
                f"The published agents played under protocol {source.protocol} and your runs under "
                f"{' and '.join(unlike)}, so their scores are not like for like."
            )
        if outside := [count for count in steps if not source.first_step <= count <= source.last_step]:
            span = f"run from {FIRST_STEP:,} to" if source is _DOPAMINE else "of Atari 100k are at"
            found.append(f"Published scores {span} {source.last_step:,} steps, so there are none at {outside[0]:,.0f}.")
    return list(dict.fromkeys(found))
