"""The translator, the interpreter and ale-py on cartridges full of random instructions."""

from pathlib import Path

import numpy as np
import pytest

from stampede.atari import game as games
from stampede.atari.console import Console
from stampede.atari.oracle import lockstep, open_ale
from stampede.atari.processor import NAMES, decode

NAME = "pitfall2"  # whose rules almost never end a game. ale-py takes them from the file's name
JUMPS = "BRK", "JSR", "RTI", "RTS", "JMP", "JAM"
BRANCHES = "BPL", "BMI", "BVC", "BVS", "BCC", "BCS", "BNE", "BEQ"
END_OF_FRAME = [0xA9, 2, 0x85, 0, 0x85, 2, 0x85, 2, 0x85, 2, 0xA9, 0, 0x85, 0, 0x85, 1]  # VSYNC, and VBLANK off
TIA_REGISTERS = [*range(4, 0x15), *range(0x1B, 0x2D), 2, 2, 2, 0x2A]


def instruction(random, opcode):
    mode = decode(opcode).mode
    low = int(random.integers(256))
    if mode.startswith("a"):  # RAM, the timer, the ROM, or the TIA's latches
        return [opcode, low, int(random.choice([0, 0, 1, 2, 0xF3, 0xF8]))]
    return [opcode, low if mode == "#" or random.random() < 0.1 else low | 128][: 1 + bool(mode)]


def every_opcode(random):
    """Each but the jumps, in a random order. A branch skips one instruction, and the flags go to RAM now and then."""
    code = []
    for opcode in random.permutation(256).tolist():
        if NAMES[opcode] in BRANCHES:
            code += [opcode, 2, 0x49, 0x55]
        elif NAMES[opcode] not in JUMPS:
            code += instruction(random, opcode)
        if random.random() < 0.3:
            code += [0x85, 0x80 | opcode, 0x08, 0x68, 0x45, 0xF0, 0x85, 0xF0]
    return code


def drawing(random):
    """A loop that writes changing values to the TIA at changing times, and sums up its collisions."""
    loop = []
    while len(loop) < 110:
        source = int(random.integers(256))
        loop += (
            [0xB9, source, 0xF8, 0x65, 0x80, 0x85, int(random.choice(TIA_REGISTERS))] if random.random() < 0.5 else []
        )
        loop += [0x85, int(random.choice(TIA_REGISTERS))] + [0xEA] * int(random.integers(3))
        if random.random() < 0.1:
            loop += [0xA5, int(random.integers(8)), 0x65, 0x81, 0x85, 0x81]
    return [0xE6, 0x80, 0xA0, 40, *loop, 0x88, 0xF0, 3, 0x4C, 4, 0xF0]


def cartridge(program, seed):
    random = np.random.default_rng(seed)
    rom = random.integers(256, size=4096, dtype=np.uint8)
    if program:
        code = [*program(random), *END_OF_FRAME, 0x4C, 0, 0xF0]
        rom[: len(code)] = code
    else:
        rom[np.array(NAMES)[rom] == "JAM"] = 0x85
    rom[0xFFC:0xFFE] = 0, 0xF0
    path = Path(f"{NAME}.bin").absolute()
    path.write_bytes(rom.tobytes())
    return games.Game(NAME, path, games.describe(NAME, path))


@pytest.mark.slow
@pytest.mark.parametrize(("program", "seed"), [(every_opcode, 0), (every_opcode, 1), (drawing, 0), (None, 1)])
def test_all_three_agree(program, seed):
    game = cartridge(program, seed)
    lockstep(Console(game), open_ale(game.rom), 60, longest_game=30)
    translation = game.translate()
    game.link(translation)
    assert len(translation["blocks"])
    lockstep(Console(game), open_ale(game.rom), 60, longest_game=30)
