"""A game as machine code: what ale-py tells of its cartridge, its rules, and the translation of its ROM."""

import ctypes
import functools
import tomllib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from stampede.atari import ale_states, cache, frame, palette, play, rules, translator
from stampede.atari.cache import Entry
from stampede.atari.cartridge import is_plain_rom
from stampede.atari.compiler.lowering import Instance, Lowering, Snippet
from stampede.atari.compiler.native import Library, assemble
from stampede.atari.oracle import open_ale
from stampede.atari.picture import LINE_CLOCKS
from stampede.atari.state import CARTRIDGE, DPC, E0, FE, HOTSPOTS, PLAIN, SAVED, cart, r

_NO_HOTSPOTS = 0x1000, 0x1000
# By ALE's name: the scheme, the size of a bank, the bank at a reset, and the range of addresses that select one.
_SCHEMES = {
    "2K": (PLAIN, 2048, 0, *_NO_HOTSPOTS),
    "4K": (PLAIN, 4096, 0, *_NO_HOTSPOTS),
    "FE": (FE, 4096, 0, *_NO_HOTSPOTS),
    "F8": (HOTSPOTS, 4096, 1, 0xFF8, 0xFFA),
    "F6": (HOTSPOTS, 4096, 0, 0xFF6, 0xFFA),
    "E0": (E0, 1024, 0, 0xFE0, 0xFF8),
    "DPC": (DPC, 4096, 1, 0xFF8, 0xFFA),
}
_FACTS = CARTRIDGE.names[: CARTRIDGE.names.index("interpreter")]  # type: ignore[index, union-attr]
_PAL_HEIGHT = 250


def _compiled(roots: Iterable[Instance], constants: dict[Any, Any]) -> np.ndarray:
    return np.frombuffer(assemble(Lowering(r, constants).module(roots)), np.uint8)


@functools.cache
def shared_code() -> Library:
    """The interpreter and the frame, which serve every cartridge."""
    entry = cache.load("console")
    if entry is None:
        functions = translator.interpret, frame.frame, frame.show, frame.reset_chips, palette.convert
        entry = {"code": _compiled([(each, ()) for each in functions], {})}
        cache.save("console", entry)
    return Library(entry["code"].tobytes())


@functools.cache
def table() -> dict[str, dict[str, Any]]:
    return tomllib.loads((resources.files("stampede.atari") / "games.toml").read_text(encoding="utf-8"))


def _rules_of(row: dict[str, Any]) -> dict[str, Any]:
    """The fields of `play.game`."""
    lines = [f"{name} = s.{name}" for name in ("score", "reward", "over", "mode")]
    lines += ["lives = s.lives" if "lives" in row else "lives = 1", "memory = s.memory[0]", "gain = 0"]
    forms = {
        "score": "score = {}; gain = score - s.score",
        "reward": "reward = {}",
        "lives": "lives = {}",
        "over": "over = ({}) != 0",
        "also_over": "over = over or ({})",
        "memory": "memory = s.memory[0] = {}",
    }
    lines += [forms[key].format(value) for key, value in row.items() if key in forms]
    lines += [f"s.{name} = {name}" for name in ("score", "lives", "over")]
    lines += [f"s.reward = {'reward' if 'reward' in row else 'gain'}"]
    lines += [f"s.lives_left = {row.get('last_lives', 0)} if over else lives"]
    select = [row.get("before_select", ""), row.get("select", "")]
    if "selected" in row:
        presses = f"while not ({row['selected']}): press_select({row.get('select_frames', 2)})"
        select += ["mode = s.mode", presses, "press_reset()"]
    names = vars(rules) | vars(play)
    return {
        "rules": Snippet("\n".join(lines), names),
        "select": Snippet("\n".join(select), names),
        "start": Snippet(row.get("start", ""), names),
        **{key: row.get(key, 0) for key in ("first_lives", "first_memory")},
    }


def describe(name: str, rom: Path) -> Entry:
    """All that a `Game` needs but the translation. ale-py supplies what it knows of the cartridge."""
    row = table()[name]
    ale = open_ale(rom)
    loaded = ale_states.parse(ale.cloneState().serialize())
    height = ale.getScreenDims()[0]
    kind = _SCHEMES[loaded["scheme"].removesuffix("SC")]
    facts = {
        **dict(zip(("scheme", "bank_size", "first_bank", "hot", "hot_end"), kind, strict=True)),
        **{key: loaded[key] for key in ("paddle_low", "paddle_high")},
        "has_ram": loaded["scheme"].endswith("SC"),
        "top": (loaded["top"] - loaded["start"]) // LINE_CLOCKS,
        "height": height,
        "is_pal": height == _PAL_HEIGHT,
        "has_bars": row.get("bars", True),
        "paddles": row.get("paddles", 0),
        "swapped": row.get("swapped", False),
        "has_fire": len(ale.getLegalActionSet()) == len(play.ACTION_NAMES),
    }
    roots = [(function, ()) for function in (play.act, play.reset, play.apply_rules)]
    generator = ale_states.generator_state(loaded["chip_random"])["state"]
    return {
        "facts": np.array([facts[key] for key in _FACTS], np.int64),
        "md5": np.frombuffer(loaded["md5"].encode(), np.uint8),
        "minimal_actions": np.array([action.value for action in ale.getMinimalActionSet()]),
        "legal_actions": np.array([action.value for action in ale.getLegalActionSet()]),
        "modes": np.array(ale.getAvailableModes()),
        "difficulties": np.array(ale.getAvailableDifficulties()),
        "loaded": np.frombuffer(ale_states.chips(loaded).tobytes(), np.uint8),
        "chip_random": np.append(generator["key"], generator["pos"]),
        "rules": _compiled(roots, {cart: facts, play.game: _rules_of(row)}),
    }


class Game:
    """Any number of consoles share one. Until it has a translation, they interpret its ROM."""

    def __init__(self, name: str, rom: Path, entry: Entry) -> None:
        self.name = name
        self.rom = rom
        self.facts: dict[str, int] = dict(zip(_FACTS, entry["facts"].tolist(), strict=True))
        self.md5 = entry["md5"].tobytes().decode()
        self.minimal_actions: list[int] = entry["minimal_actions"].tolist()
        self.legal_actions: list[int] = entry["legal_actions"].tolist()
        self.modes: list[int] = entry["modes"].tolist()
        self.difficulties: list[int] = entry["difficulties"].tolist()
        # What ale-py's console is like once it has loaded the ROM.
        self.loaded = entry["loaded"].view(SAVED)[0]
        self.chip_random = {"key": entry["chip_random"][:-1].astype(np.uint32), "pos": int(entry["chip_random"][-1])}

        shared = shared_code()
        self._rules = Library(entry["rules"].tobytes())
        self.act = self._rules.function("act", 4)
        self.reset = self._rules.function("reset", 0)
        self.apply_rules = self._rules.function("apply_rules", 0)
        self.show = shared.function("show", 1)
        self.convert = shared.function("convert", 4)

        self._rom = np.frombuffer(rom.read_bytes(), np.uint8)
        self.cartridge = np.zeros(1, CARTRIDGE)
        record = self.cartridge[0]
        for key, value in self.facts.items():
            record[key] = value
        record["rom"][: len(self._rom)] = self._rom
        record["frame"] = shared.address("frame")
        record["reset_chips"] = shared.address("reset_chips")
        record["interpreter"] = shared.address("interpret")
        banks = max(len(self._rom) // self.facts["bank_size"], 1)
        record["entry"][: banks << 16] = record["interpreter"]

    def address(self, function: str) -> int:
        """Of `act`, `reset` or `show`, for compiled callers."""
        return int(ctypes.cast(getattr(self, function), ctypes.c_void_p).value or 0)

    def translate(self) -> Entry:
        """Start wherever the interpreter has jumped so far, and follow every branch and call."""
        jumps = tuple(divmod(key, 1 << 16) for key in np.flatnonzero(self.cartridge[0]["seen"]).tolist())
        lowering = Lowering(r, {cart: {**self.facts, "rom": self._rom}})
        roots = [(translator.block, jump) for jump in jumps if lowering.call(is_plain_rom, [jump[1]])]
        code = assemble(lowering.module(roots))
        blocks = [place for function, place in lowering.symbols if function is translator.block]
        return {"translation": np.frombuffer(code, np.uint8), "blocks": np.array(blocks, np.int64)}

    def link(self, entry: Entry) -> None:
        self._translation = Library(entry["translation"].tobytes())
        table = self.cartridge[0]["entry"]
        for bank, pc in entry["blocks"].tolist():
            table[bank << 16 | pc] = self._translation.address(f"block_{bank:x}_{pc:x}")
