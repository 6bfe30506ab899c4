"""Atari games under a protocol, on Stampede's emulator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stampede.atari.console import Console, address_of
from stampede.atari.loading import load_game
from stampede.atari.play import ACTION_NAMES, FIRE, FULL_TURN
from stampede.atari.state import SAVED
from stampede.config.atari import Atari
from stampede.envs.base import Environment, Step
from stampede.envs.consoles import open_consoles
from stampede.envs.preprocessing import new_views, resize_for, screens_pooled
from stampede.envs.states import ATARI_COUNTERS
from stampede.envs.tiling import new_tiling, restore_cells
from stampede.envs.vector import VectorEnv
from stampede.frames import FrameFormat
from stampede.kernels import protocol
from stampede.kernels.compiler import Settled
from stampede.kernels.screen import forget
from stampede.kernels.tiles import FEATURE_BYTES, MOST_FEATURES
from stampede.util.errors import InputError

# Hears of every frame that a console plays, as rows of an action or `protocol.RESET`, and its reward.
Listener = Callable[[np.ndarray], None]
# Makes one for a console, which has played nothing yet, and the seed that ale-py would need to play as it does.
Follow = Callable[[Console, int], Listener]

_RAM_BYTES = 128
_STORED_COUNTERS = list(protocol.COUNTERS.names or ())[:5]


def action_codes(rom: str, settings: Atari) -> list[int]:
    """The console's action for each of the agent's."""
    minimal = load_game(rom).minimal_actions
    if max(settings.action_subset, default=0) >= len(minimal):
        raise InputError(f"atari.action_subset goes beyond the {len(minimal)} actions of '{rom}'.")
    whole_set = list(minimal if settings.action_set == "minimal" else range(len(ACTION_NAMES)))
    return [minimal[index] for index in settings.action_subset] or whole_set


def action_names(rom: str, settings: Atari) -> list[str]:
    return [ACTION_NAMES[code] for code in action_codes(rom, settings)]


def observation_shape(settings: Atari) -> tuple[int, ...]:
    if settings.observation == "ram":
        return (settings.stack * _RAM_BYTES,)
    if settings.is_tiled:
        return settings.stack, MOST_FEATURES, FEATURE_BYTES
    side = {"gray": settings.size, "crop84": 84, "pong80": 80, "diff80": 80}[settings.preprocessing]
    return settings.stack, side, side


def _choose_variation(console: Console, settings: Atari) -> None:
    """It takes effect with the next reset."""
    game = console.game
    switches = [
        ("mode", settings.mode, game.modes, console.setMode),
        ("difficulty", settings.difficulty, game.difficulties, console.setDifficulty),
    ]
    for name, wanted, available, choose in switches:
        if wanted is None:
            continue
        if wanted not in available:
            listed = ", ".join(map(str, available))
            raise InputError(f"'{game.name}' has no atari.{name}={wanted}. Choose from {listed}.")
        choose(wanted)


class AtariGames(VectorEnv):
    """A step of all the games is one compiled call."""

    backend = "atari"

    def __init__(
        self,
        rom: str,
        settings: Atari,
        seeds: Sequence[np.random.SeedSequence],
        layout: FrameFormat,
        training: bool = False,
        follow: Follow | None = None,
        starts: bool = True,
    ) -> None:
        """Unless it `starts`, each game waits for `start`."""
        super().__init__(len(seeds), layout)
        game = load_game(rom)
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        console_seeds = [int(generator.integers(2**31)) for generator in self._generators]
        self.consoles, consoles = open_consoles(game, console_seeds)
        for console in self.consoles:
            _choose_variation(console, settings)
        self._listeners = list(map(follow, self.consoles, console_seeds)) if follow else []
        self.counters = np.zeros(len(seeds), protocol.COUNTERS)
        self.counters["random"] = [address_of(generator.bit_generator) for generator in self._generators]
        rules = protocol.Rules(
            np.array(action_codes(rom, settings), np.int64),
            *(settings.skip, settings.skip_spread, float(settings.sticky), settings.noops, settings.frame_cap),
            fires=settings.fire_reset and FIRE in game.minimal_actions,
            ends_with_life=training and settings.life_loss,
            screens_pooled=screens_pooled(settings),
            turn=FULL_TURN,
        )
        reference = layout.reference_bytes.copy()
        filler = np.zeros(len(reference) * settings.zero_fill, np.uint8)
        stacks = self.frames.data, self.frames.spans, self.finals.data, self.finals.spans
        resize = resize_for(settings, game)
        # A step plays two skips at most. Each frame before the next game may be followed by a reset.
        longest = 2 * (settings.skip + settings.skip_spread) + 1 + 2 * (settings.noops + settings.skip)
        self._games = protocol.Games(
            *(
                rules,
                consoles,
                resize,
                new_views(len(seeds), len(reference), game),
                new_tiling(len(seeds), rom if layout.is_list else None),
                protocol.Packed(reference, filler, *stacks),
            ),
            *(self.counters, self.outcomes, np.zeros((len(seeds), longest, 2), np.int64)),
        )
        self._step = Settled(protocol.step)
        self._start = Settled(protocol.start)
        for index in range(len(seeds) * starts):
            self.start(index)

    def trace(self, index: int) -> np.ndarray:
        """What a console has played in the last step or start, as a `Listener` gets it."""
        return self._games.trace[index, : self.counters["traced"][index]]

    def pooled(self, index: int) -> np.ndarray:
        """The shades that the newest frame was resized from."""
        return self._games.views.pooled[index].reshape(self.consoles[index].getScreenDims())

    def start(self, index: int) -> None:
        self._start(self._games, index)
        self.is_playing[index] = True
        if self._listeners:
            self._listeners[index](self.trace(index))

    def step(self, actions: np.ndarray) -> bool:
        actions = np.ascontiguousarray(actions, np.int64).reshape(-1)
        endings = self._step(self._games, actions, self.restarts)
        if endings == protocol.BAD_ACTION:
            last = len(self._games.rules.actions) - 1
            raise InputError(f"Each game that is playing needs an action from 0 to {last}, unlike in {actions}.")
        for index, listener in enumerate(self._listeners):
            listener(self.trace(index))
        return bool(endings)

    def progress(self, index: int) -> tuple[float, int]:
        return float(self.counters["score"][index]), int(self.counters["steps"][index])

    def picture(self, index: int) -> np.ndarray:
        return self.consoles[index].getScreenRGB()

    def packed_states(self) -> Any:
        counters = self.counters.view(np.uint8).reshape(len(self), -1)[:, : ATARI_COUNTERS.size]
        return np.hstack([counters, self._games.consoles.memory[:, : SAVED.itemsize]])

    def get_state(self) -> list[Any]:
        return [
            {
                "backend": self.backend,
                "emulator": console.cloneState(include_rng=True),
                "counters": list(self.counters[_STORED_COUNTERS][index].item()),
                "random": self._generators[index].bit_generator.state,
                "frames": {"stack": np.asarray(self.frames[index]), "pooled": self.pooled(index).copy()},
            }
            for index, console in enumerate(self.consoles)
        ]

    def _restore(self, index: int, state: dict[str, Any]) -> np.ndarray:
        """A state that has no random generator leaves the game its own."""
        if not 0 <= state["counters"][-1] < len(ACTION_NAMES):
            raise ValueError("its held action is none of the console's")
        self.consoles[index].restoreState(state["emulator"])
        if "random" in state:
            self._generators[index].bit_generator.state = state["random"]
        self.counters[_STORED_COUNTERS][index] = tuple(state["counters"])
        forget(self._games.views, index)
        self.pooled(index)[:] = state["frames"].get("pooled", 0)
        stack = np.ascontiguousarray(state["frames"]["stack"], np.uint8)
        if self.layout.is_list:
            restore_cells(self._games.tiling, index, stack[-1])
        return stack


class AtariEnvironment(Environment):
    """One game, for code that looks at it step by step."""

    backend = AtariGames.backend

    def __init__(
        self, rom: str, settings: Atari, seed: np.random.SeedSequence, training: bool, follow: Follow | None = None
    ) -> None:
        self.settings = settings
        self.actions = action_codes(rom, settings)
        self.observation = np.zeros(observation_shape(settings), np.uint8)
        self.stack = self.observation.reshape(settings.stack, *self.observation.shape[1:] or [-1])
        layout = FrameFormat(
            self.observation.shape, settings.stack, settings.zero_fill, self.stack[0].copy(), settings.is_tiled
        )
        self.games = AtariGames(rom, settings, [seed], layout, training, follow, starts=False)
        self.games.restarts[0] = 0
        (self.emulator,) = self.games.consoles

    @property
    def lives(self) -> int:
        return int(self.games.counters["lives"][0])

    @property
    def frame_count(self) -> int:
        return int(self.games.counters["frame_count"][0])

    def _observe(self) -> None:
        self.games.frames.unpack_into(self.observation)
        self.score, self.steps = self.games.progress(0)

    def reset(self) -> None:
        self.games.start(0)
        self._observe()

    def step(self, action: int) -> Step:
        self.games.is_playing[0] = True
        self.games.step(np.array([action]))
        self._observe()
        return Step(*self.games.outcomes[0].item()[:4])

    def picture(self) -> np.ndarray:
        return self.games.picture(0)

    def get_state(self, whole: bool = True) -> dict[str, Any]:
        return self.games.get_state()[0]

    def set_state(self, state: dict[str, Any]) -> None:
        self.games.set_state([state])
        self._observe()
