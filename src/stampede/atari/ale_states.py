"""Reads the states that ale-py 0.12.1 and atari-py save: runs of 32-bit numbers, and strings after their length."""

import re
from typing import Any

import numpy as np

from stampede.atari.masks import REFLECTED
from stampede.atari.picture import LINE_CLOCKS
from stampede.atari.play import FULL_TURN
from stampede.atari.state import NEVER, SAVED, WIDTH

_TRUE = 0xFAB1FAB2 - 2**32
_FALSE = 0xBAD1BAD2 - 2**32
_TIA_NUMBERS = """
    start top bottom drawn to_line_end lines _ vsync_end _ _ vblank size size colour colour colour colour control _
    reflected reflected field graphics graphics old old enabled enabled enabled old motion motion motion motion motion
    delayed delayed delayed locked locked hits position position position position position _ _ moved_at bar stars
    star_phase _ released_at
"""
_HIT_BITS = 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 15, 14  # ours, in ALE's order
# Where among a game's own numbers.
_LIVES_AT = {"beam_rider": 3, "time_pilot": 3, "wizard_of_wor": 3, "qbert": 4}
_MEMORY_AT = {"breakout": [3], "othello": [3], "star_gunner": [4], "miniature_golf": [2, 3, 4, 5, 6]}


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.fields: dict[str, Any] = {}

    def numbers(self, count: int) -> list[int]:
        values = np.frombuffer(self.data, "<i4", max(count, 0), self.at).tolist()
        self.at += 4 * len(values)
        return [{_TRUE: 1, _FALSE: 0}.get(value, value) for value in values]

    def array(self) -> list[int]:
        return self.numbers(*self.numbers(1))

    def named(self, names: str) -> None:
        """A name that stands several times gets a list."""
        words = names.split()
        for name, value in zip(words, self.numbers(len(words)), strict=True):
            self.fields[name] = [*self.fields.get(name, []), value] if words.count(name) > 1 and name != "_" else value

    def text(self, expected: str | None = None) -> str:
        (length,) = self.numbers(1)
        found = self.data[self.at : self.at + length].decode()
        self.at += length
        if expected not in (None, found):
            raise ValueError(f"it is not laid out as a state of ALE, which has {expected} here")
        return found


def _read_chips(reader: _Reader) -> None:
    fields = reader.fields
    reader.text("M6502Low")
    reader.named("a x y sp _ pc n v _ d i z c status")
    reader.text("M6532")
    fields["ram"] = reader.array()
    reader.named("timer shift timer_set timer_seen expired direction _")
    reader.text("TIA")
    reader.named(_TIA_NUMBERS)
    reader.text("TIASound")
    reader.numbers(7)
    scheme = fields["scheme"] = reader.text().removeprefix("Cartridge")
    if scheme.startswith(("F8", "F6", "DPC")):
        reader.named("bank")
    if scheme == "E0" or scheme.endswith("SC"):
        fields["slices" if scheme == "E0" else "extra_ram"] = reader.array()
    if scheme == "DPC":
        for name in "top", "bottom", "count", "flag":
            fields[f"fetcher_{name}"] = reader.array()
        fields["fetcher_plays"] = [0] * 5 + reader.array()
        reader.named("noise _ _")


def parse_atari_py(data: bytes) -> dict[str, Any]:
    """The fields of the chips alone, from `clone_full_state` of atari-py, which Gym used before ale-py."""
    reader = _Reader(data)
    reader.named("paddle paddle frame_number episode_frame_number _ _")
    reader.fields["md5"] = reader.text()
    reader.text("System")
    reader.named("cycle")
    _read_chips(reader)
    return reader.fields


def parse(data: bytes) -> dict[str, Any]:
    """The fields by name. `game` begins with the numbers that the game's rules have saved."""
    reader = _Reader(data)
    fields = reader.fields
    reader.named("paddle paddle frame_number episode_frame_number mode difficulty _")
    fields["md5"] = reader.text()
    reader.text("System")
    reader.named("cycle")
    fields["chip_random"] = reader.text()
    _read_chips(reader)
    # How many numbers the game has is not written down. Then come a flag and perhaps a generator, as words in text.
    generator = re.search(rb"(?<![0-9])(?:[0-9]+ ){624}[0-9]+$", data[reader.at : -8])
    fields["game_random"] = generator and generator[0].decode()
    numbers = np.frombuffer(data, "<i4", min((len(data) - 8 - reader.at) // 4, 7), reader.at)
    fields["over"] = numbers[np.isin(numbers, (_TRUE, _FALSE))][0] == _TRUE  # it is every game's first flag
    fields["game"] = reader.numbers(len(numbers))
    reader.at = len(data) - 8
    reader.named("paddle_low paddle_high")
    return fields


def generator_state(words: str) -> dict[str, Any]:
    """numpy's state of a Mersenne Twister, from the one that C++ writes."""
    *key, position = map(int, words.split())
    return {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": position}}


def chips(fields: dict[str, Any]) -> np.ndarray:
    """A saved state of ours, apart from what the game's rules remember."""
    start = fields["start"]
    painted = max(0, WIDTH - fields["to_line_end"])
    line = min(fields["drawn"] + fields["to_line_end"], fields["bottom"]) - start - LINE_CLOCKS
    is_done = fields["drawn"] >= fields["bottom"]
    sizes = fields["size"]
    derived = {
        # ALE counts from the frame's first cycle, and we from the start of its first line.
        **{name: fields[name] - start // 3 for name in ("cycle", "timer_set", "timer_seen", "released_at")},
        **{name: fields[name] - start for name in ("vsync_end", "moved_at")},
        "origin": -start // 3,
        "touched": fields["drawn"] - start,
        "line": line,
        "due": NEVER if is_done else line + LINE_CLOCKS,
        **dict.fromkeys(("painted", "tested"), WIDTH if is_done else painted),
        "n": fields["n"] << 7,
        "v": fields["v"] << 7,
        "stop": fields["status"] & 1,
        "jammed": fields["status"] >> 1 & 1,
        "field": [fields["field"] << 4, fields["field"] >> 4, fields["field"] >> 12],
        "enabled": [2 * each for each in fields["enabled"]],
        "old": [*fields["old"][:2], 2 * fields["old"][2]],
        "shape": [
            *(size & 7 | REFLECTED * flag for size, flag in zip(sizes, fields["reflected"], strict=True)),
            *(0 if size & 5 == 5 else size & 7 for size in sizes),
            0,
        ],
        "hits": sum((fields["hits"] >> theirs & 1) << ours for theirs, ours in enumerate(_HIT_BITS)),
        "bar": fields["bar"] << (is_done or painted >= 8),
        "unsettled": fields["stars"],
        "mirrored": fields["control"] & 1,
        "odd": fields["lines"] & 1,
        "turn": FULL_TURN,
    }
    state = np.zeros((), SAVED)
    for name, value in (fields | derived).items():
        if name in (SAVED.names or ()):
            state[name] = np.array(value).astype(state[name].dtype)
    return state


def remembered(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """What a game's rules remember and cannot read from its memory again."""
    numbers = fields["game"]
    lives = {"lives": numbers[_LIVES_AT[name]]} if name in _LIVES_AT else {}
    memory = [numbers[place] for place in _MEMORY_AT.get(name, ())]
    return {"over": fields["over"]} | lives | ({"memory": memory + [0] * (5 - len(memory))} if memory else {})
