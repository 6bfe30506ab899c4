"""Whatever state the cache is in, a game plays right."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stampede.atari import background, cache, loading
from stampede.atari.console import Console
from stampede.atari.game import Game
from stampede.atari.oracle import MismatchError, lockstep, open_ale

ENTRY = {"code": np.arange(999)}


@pytest.fixture
def folder(monkeypatch):
    loading.load_game("pong")  # so that the shared code comes from the real cache
    monkeypatch.setattr(cache, "folder", lambda: Path("cache").absolute())
    monkeypatch.setattr(loading, "_GAMES", {})
    return cache.folder()


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-9], lambda content: content[:99] + b"?" + content[100:]],
    ids=["empty", "cut short", "one byte"],
)
def test_a_damaged_entry_counts_as_missing(folder, damage):
    cache.save("name", ENTRY)
    assert cache.load("name")["code"].tolist() == list(range(999))
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert cache.load("name") is None


def test_each_processor_has_its_own_entry_even_if_files_are_renamed(folder, monkeypatch):
    cache.save("name", ENTRY)
    (first,) = folder.iterdir()
    monkeypatch.setattr(cache, "host", lambda: ("x86_64-unknown-linux-gnu", "another", "+avx512f"))
    assert cache.load("name") is None
    cache.save("name", ENTRY)
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert cache.load("name") is None


def test_a_later_process_finds_each_games_own_background_without_playing(monkeypatch):
    games = {name: loading.load_game(name) for name in ("pong", "breakout")}
    monkeypatch.setattr(cache, "folder", lambda: Path("cache").absolute())
    in_a_new_process = background.background.__wrapped__
    first = [in_a_new_process(name) for name in games]
    monkeypatch.delattr(background, "Console")
    np.testing.assert_array_equal([in_a_new_process(name) for name in games], first, strict=True)
    assert (first[0] != first[1]).any()


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_only_costs_time(folder, caplog):
    folder.write_text("a file is in the way")
    game = loading.load_game("pong")
    assert "Translating pong" in caplog.text
    lockstep(Console(game), open_ale(game.rom), 200)


def test_a_translation_that_differs_from_ale_py_is_refused_and_not_kept(folder, monkeypatch):
    translate = Game.translate

    def miscompiled(game):
        game._rom = np.where(game._rom == 0xA9, 0xA0, game._rom).astype(np.uint8)  # LDA # becomes LDY #
        return translate(game)

    monkeypatch.setattr(Game, "translate", miscompiled)
    monkeypatch.setattr(Console, "reset_game", lambda console: None)  # it would wait for a mode for ever
    with pytest.raises(MismatchError, match="wrong on this machine"):
        loading.load_game("pong")
    assert not folder.exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache as Linux does")
def test_two_processes_translate_at_once_and_a_third_finds_the_result():
    program = (
        "import gymnasium, stampede.atari, sys; env = gymnasium.make('Stampede/Bowling-v5', obs_type='ram'); "
        "env.reset(seed=0); print([env.step(1)[0] for _ in range(99)][-1].tolist(), 'torch' in sys.modules)"
    )
    environment = {**os.environ, "XDG_CACHE_HOME": os.getcwd()}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    racing = [subprocess.Popen([sys.executable, "-c", program], **options) for _ in range(2)]
    (first, why), (second, _) = (each.communicate() for each in racing)
    later = subprocess.run([sys.executable, "-c", program], **options)
    assert first == second == later.stdout
    assert first.endswith("] False\n")
    assert "Translating bowling" in why
    assert later.stderr == ""
    assert sorted(file.name.split("-")[0] for file in Path("stampede/atari").iterdir()) == ["bowling", "console"]
