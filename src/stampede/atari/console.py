"""One console with a game in it. Its methods in camel case do what those of ale-py's `ALEInterface` do."""

from collections.abc import Sequence
from typing import Any

import ale_py
import numpy as np

from stampede.atari import ale_states, palette
from stampede.atari.game import Game
from stampede.atari.picture import LINE_CLOCKS
from stampede.atari.play import ACTION_NAMES, FULL_TURN
from stampede.atari.state import CONSOLE, LIMITS, NEVER, SAVED, SCREEN_BYTES, WIDTH
from stampede.util.errors import InputError

_CACHE_LINE = 64


def allocate(count: int) -> np.ndarray:
    """Memory for consoles that lie side by side."""
    memory = np.zeros(count * CONSOLE.itemsize + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + count * CONSOLE.itemsize].view(CONSOLE)


def twister(seed: int) -> np.random.MT19937:
    """The generator that C++ makes from a seed."""
    generator = np.random.MT19937(0)
    generator.state = np.random.RandomState(seed % 2**32).get_state(legacy=False)  # type: ignore[assignment]
    return generator


def address_of(generator: np.random.BitGenerator) -> int:
    return int(generator.ctypes.bit_generator.value)


class _Picture:
    """The screen in the colours of a palette, converted only where it has changed."""

    def __init__(self, shades: np.ndarray, height: int) -> None:
        self._shades = shades
        self._known = np.zeros((height, WIDTH), np.uint8)
        self.pixels = shades[self._known]
        channels = shades.size // len(shades)
        self.arguments = shades.ctypes.data, channels, self._known.ctypes.data, self.pixels.ctypes.data


class Console:
    """It starts as ale-py's does after loading a ROM, with `seed` as its `random_seed`."""

    def __init__(
        self, game: Game, seed: int = 0, stickiness: float = 0.0, frame_cap: int = 0, memory: np.ndarray | None = None
    ) -> None:
        """`memory` is a slice of one from `allocate`."""
        self.game = game
        self._memory = allocate(1) if memory is None else memory
        self._bytes = self._memory.view(np.uint8)
        self.state = self._memory[0]
        self.address: int = self._memory.ctypes.data
        height = game.facts["height"]
        self._screens = self.state["screens"].reshape(2, SCREEN_BYTES)[:, : height * WIDTH].reshape(2, height, WIDTH)
        self._pictures: dict[Any, _Picture] = {}
        self._generators = {"chip_random": np.random.MT19937(0), "game_random": np.random.MT19937(0)}
        for name, generator in self._generators.items():
            self.state[name] = address_of(generator)
        self.state["cartridge"] = game.cartridge.ctypes.data
        self.state["frame_cap"] = frame_cap
        self.state["stickiness"] = np.ceil(np.float64(np.float32(stickiness)) * 2**32)
        self.reload(seed)

    def reload(self, seed: int) -> None:
        """As loading the ROM again does. That also puts the mode and the difficulty back."""
        game = self.game
        loaded = np.frombuffer(game.loaded.tobytes(), np.uint8)
        chip_random = {"bit_generator": "MT19937", "state": game.chip_random}
        self._generators["game_random"].state = twister(seed).state
        self._bytes[: SAVED.itemsize] = loaded
        # Loading ends with a reset. One of our own counts its frames, draws its random numbers, and sets the rules.
        self.state["frame_number"] = 0
        self._generators["chip_random"].state = chip_random  # type: ignore[assignment]
        self.reset_game()
        self._generators["chip_random"].state = chip_random  # type: ignore[assignment]
        chips = SAVED.fields["over"][1]  # type: ignore[index]
        self._bytes[:chips] = loaded[:chips]
        game.apply_rules(self.address)

    def play(self, action: int, frames: int = 1, draws: bool = True, strength: float = 1.0) -> int:
        """Hold one of ALE's 18 actions, and return the reward. Without `draws`, the screen is drawn when asked for."""
        if not 0 <= action < len(ACTION_NAMES):
            raise InputError(f"An action of the console is a number from 0 to {len(ACTION_NAMES) - 1}, not {action}.")
        turn = FULL_TURN if strength == 1 else int(FULL_TURN * abs(np.float32(strength)))
        return int(self.game.act(self.address, action, turn, frames, draws))

    def act(self, action: Any, paddle_strength: float = 1.0) -> int:
        return self.play(int(getattr(action, "value", action)), strength=paddle_strength)

    def reset_game(self) -> None:
        self.game.reset(self.address)

    def lives(self) -> int:
        return int(self.state["lives_left"])

    def game_over(self, with_truncation: bool = True) -> bool:
        return bool(self.state["over"]) or (with_truncation and self.game_truncated())

    def game_truncated(self) -> bool:
        return bool(0 < self.state["frame_cap"] <= self.state["episode_frame_number"])

    def getFrameNumber(self) -> int:
        return int(self.state["frame_number"])

    def getEpisodeFrameNumber(self) -> int:
        return int(self.state["episode_frame_number"])

    def getMinimalActionSet(self) -> list[Any]:
        return [ale_py.Action(code) for code in self.game.minimal_actions]

    def getLegalActionSet(self) -> list[Any]:
        return [ale_py.Action(code) for code in self.game.legal_actions]

    def getAvailableModes(self) -> list[int]:
        return list(self.game.modes)

    def getAvailableDifficulties(self) -> list[int]:
        return list(self.game.difficulties)

    def _choose(self, name: str, wanted: int, available: Sequence[int]) -> None:
        if wanted not in available:
            raise InputError(
                f"'{self.game.name}' has no {name} {wanted}. Choose from {', '.join(map(str, available))}."
            )
        self.state[name] = wanted

    def setMode(self, mode: int) -> None:
        """It takes effect with the next reset."""
        self._choose("mode", mode, self.game.modes)

    def setDifficulty(self, difficulty: int) -> None:
        self._choose("difficulty", difficulty, self.game.difficulties)

    def getRAMSize(self) -> int:
        return len(self.state["ram"])

    def getRAM(self, out: np.ndarray | None = None) -> np.ndarray:
        return _copied(self.state["ram"], out)

    def setRAM(self, index: int, value: int) -> None:
        self.state["ram"][index] = value

    def getScreenDims(self) -> tuple[int, int]:
        return self.game.facts["height"], WIDTH

    def getScreen(self, out: np.ndarray | None = None) -> np.ndarray:
        """Palette indices."""
        self.game.show(self.address, 0)
        return _copied(self._screens[self.state["newest"]], out)

    def _converted(self, shades: Any, out: np.ndarray | None) -> np.ndarray:
        if shades not in self._pictures:
            self._pictures[shades] = _Picture(shades(bool(self.game.facts["is_pal"])), self.game.facts["height"])
        picture = self._pictures[shades]
        self.game.show(self.address, 0)
        self.game.convert(self.address, *picture.arguments)
        return _copied(picture.pixels, out)

    def getScreenRGB(self, out: np.ndarray | None = None) -> np.ndarray:
        return self._converted(palette.colours, out)

    def getScreenGrayscale(self, out: np.ndarray | None = None) -> np.ndarray:
        return self._converted(palette.grays, out)

    def cloneState(self, include_rng: bool = False) -> dict[str, Any]:
        """Plain values and arrays. Unlike ale-py's, it holds the screen and the action that stickiness would repeat."""
        for age in 0, 1:
            self.game.show(self.address, age)
        newest = self.state["newest"]
        names = ["chip_random", "game_random"] if include_rng else ["chip_random"]
        return {
            "game": self.game.name,
            "chips": self._bytes[: SAVED.itemsize].copy(),
            "screens": self._screens[[newest, 1 - newest]],
            **{name: self._generators[name].state for name in names},
        }

    def cloneSystemState(self) -> dict[str, Any]:
        return self.cloneState(include_rng=True)

    def restoreState(self, state: Any) -> None:
        """From `cloneState`, ours or ale-py's. What a state lacks, apart from its chips, stays as it is."""
        if isinstance(state, ale_py.ALEState):
            state = state_from_ale(self.game, state.serialize())
        if state.get("game", self.game.name) != self.game.name:
            raise InputError(f"This is a state of '{state['game']}', not of '{self.game.name}'.")
        chips = np.frombuffer(state["chips"].tobytes(), SAVED)
        _check(chips, self.game)
        if "screens" in state:
            self._screens[:] = state["screens"]
            self.state["newest"] = self.state["undrawn"] = 0
        self._bytes[: SAVED.itemsize] = chips.view(np.uint8)
        for name, generator in self._generators.items():
            if name in state:
                if not 0 <= state[name]["state"]["pos"] <= 624:
                    raise ValueError("its random generator is damaged")
                generator.state = state[name]

    restoreSystemState = restoreState

    def __getattr__(self, name: str) -> Any:
        is_ales = not name.startswith("_") and hasattr(ale_py.ALEInterface, name)
        raise AttributeError(f"Stampede's emulator does not support ale-py's {name}." if is_ales else name)


def _copied(array: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    if out is None:
        return array.copy()
    out[...] = array.reshape(out.shape)
    return out


def _check(chips: np.ndarray, game: Game) -> None:
    """The compiled code checks no index, so a state that would lead it astray must never reach it."""
    (state,) = chips
    facts = game.facts
    line, remainder = divmod(int(state["line"]), LINE_CLOCKS)
    checks = {
        **{name: 0 <= state[name].min() <= state[name].max() <= limit for name, limit in LIMITS.items()},
        "bank": state["bank"] < max(facts["hot_end"] - facts["hot"], 1),
        "mode": state["mode"] in game.modes,
        "line": remainder == 0 and 0 <= line - facts["top"] < facts["height"],
        "due": state["due"] in (NEVER, state["line"] + LINE_CLOCKS),
    }
    for name, holds in checks.items():
        if not holds:
            raise ValueError(f"its emulator has an impossible {name}")


def state_from_ale(game: Game, data: bytes) -> dict[str, Any]:
    """One of ours, from what `ALEState.serialize` wrote."""
    fields = ale_states.parse(data)
    if fields["md5"] != game.md5:
        raise InputError(f"This is not a state of '{game.name}'.")
    memory = allocate(1)
    chips = memory.view(np.uint8)[: SAVED.itemsize]
    chips[:] = np.frombuffer(ale_states.chips(fields).tobytes(), np.uint8)
    # The rules read the same from the same memory, and the second time they find nothing changed.
    for _ in range(2):
        game.apply_rules(memory.ctypes.data)
        for name, value in ale_states.remembered(game.name, fields).items():
            memory[name] = value
    memory["lives_left"] = 0 if fields["over"] else memory["lives"]
    names = [name for name in ("chip_random", "game_random") if fields[name]]
    return {
        "game": game.name,
        "chips": chips.copy(),
        **{name: ale_states.generator_state(fields[name]) for name in names},
    }
