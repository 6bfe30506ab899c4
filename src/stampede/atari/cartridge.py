"""The cartridges: their banks, the Superchip's memory, and the DPC chip of Pitfall II."""

from stampede.atari.compiler.intrinsics import known, rarely
from stampede.atari.compiler.language import outlined
from stampede.atari.state import DPC, E0, FE, PLAIN, cart, r, s

_FIXED_SLICE = 7  # the last quarter of an E0 cartridge always shows it
_DPC_PICTURES_END = 0x2800
_DPC_REGISTERS_END = 0x80
_DPC_LAST_PAGE = 0xFC0  # ALE's chip also hears every access from here on


def bank_at(address: int) -> int:
    if cart.scheme == PLAIN:
        return 0
    if cart.scheme == FE:
        return ~address >> 13 & 1
    if cart.scheme != E0:
        return r.bank if known(r.bank) else s.bank
    quarter = address >> 10 & 3
    if known(quarter) and quarter == 3:
        return _FIXED_SLICE
    if known(quarter) and known(r.bank) and quarter == r.home:
        return r.bank
    return _FIXED_SLICE if quarter == 3 else s.slices[quarter]


def is_plain_rom(address: int) -> int:
    """Whether an instruction here is the same whenever its bank is in, and fetching it changes nothing."""
    if cart.scheme == DPC:
        return address & 0x1000 and _DPC_REGISTERS_END <= address & 0xFFF < _DPC_LAST_PAGE - 2
    return address & 0x1000 and 0x100 * cart.has_ram <= address & 0xFFF < cart.hot - 2


def rom_byte(bank: int, address: int) -> int:
    return cart.rom[bank * cart.bank_size + (address & cart.bank_size - 1)]


def _switch(offset: int) -> int:
    """Return the bank that the address itself lies in afterwards."""
    if cart.scheme == E0:
        bank = offset & 7
        s.slices[offset >> 3 & 3] = bank
    else:
        bank = offset - cart.hot
        s.bank = bank
    if not known(offset):
        r.leave = 1
    elif cart.scheme != E0 or offset >> 3 & 3 == r.home:
        r.bank = bank
    return _FIXED_SLICE if cart.scheme == E0 else bank


def _stir_noise() -> None:
    taps = s.noise >> 3 ^ s.noise >> 4 ^ s.noise >> 5 ^ s.noise >> 7
    s.noise = s.noise << 1 | ~taps & 1


def _read_fetcher(register: int) -> int:
    """A fetcher counts down through the pictures, and its flag is up from its top to its bottom."""
    i = register & 7
    function = register >> 3
    count = s.fetcher_count[i]
    flag = 255 if count & 255 == s.fetcher_top[i] else 0 if count & 255 == s.fetcher_bottom[i] else s.fetcher_flag[i]
    s.fetcher_flag[i] = flag
    if not s.fetcher_plays[i]:
        s.fetcher_count[i] = count - 1 & 0x7FF
    if function in (1, 2):
        return cart.rom[_DPC_PICTURES_END - 1 - count] & (flag if function == 2 else 255)
    # The other four registers of function 0 give the music's loudness, and sound is left out.
    return s.noise if register < 4 else flag if function == 7 else 0


@outlined
def _read_any_fetcher(register: int) -> int:
    return _read_fetcher(register)


@outlined
def _write_fetcher(register: int, value: int) -> None:
    i = register & 7
    function = register >> 3
    if function == 0:
        s.fetcher_top[i] = value
        s.fetcher_flag[i] = 0
    elif function == 1:
        s.fetcher_bottom[i] = value
    elif function == 2:
        s.fetcher_count[i] = s.fetcher_count[i] & 0x700 | (s.fetcher_top[i] if s.fetcher_plays[i] else value)
    elif function == 3:
        s.fetcher_count[i] = (value & 7) << 8 | s.fetcher_count[i] & 255
        s.fetcher_plays[i] = i >= 5 and value & 0x10
    elif function == 6:
        s.noise = 1


def read_cartridge(address: int) -> int:
    offset = address & 0xFFF
    if cart.has_ram and 0x80 <= offset < 0x100:
        return s.extra_ram[offset & 127]
    if cart.scheme == DPC and not _DPC_REGISTERS_END <= offset < _DPC_LAST_PAGE:
        _stir_noise()
        if offset < 0x40:
            if known(offset):
                return _read_fetcher(offset)
            return _read_any_fetcher(offset) & 255
    if rarely(cart.hot <= offset < cart.hot_end):
        return rom_byte(_switch(offset), offset)
    return rom_byte(bank_at(address), offset)


def write_cartridge(address: int, value: int) -> None:
    offset = address & 0xFFF
    if cart.has_ram and offset < 0x80:
        s.extra_ram[offset & 127] = value
    if cart.scheme == DPC and not _DPC_REGISTERS_END <= offset < _DPC_LAST_PAGE:
        _stir_noise()
        if 0x40 <= offset < _DPC_REGISTERS_END:
            _write_fetcher(offset - 0x40, value)
    if cart.hot <= offset < cart.hot_end:
        _switch(offset)
