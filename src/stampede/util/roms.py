"""The games that ale-py ships."""

from functools import cache

TWO_PLAYER = frozenset({"combat", "joust", "maze_craze", "warlords"})


@cache
def all_roms() -> list[str]:
    from ale_py import roms

    return sorted(roms.get_all_rom_ids())


def games() -> list[str]:
    """Those for one player."""
    return [rom for rom in all_roms() if rom not in TWO_PLAYER]
