"""`eval --verify` plays every frame again on ale-py."""

import pytest
from probes import Delayed

import stampede
from stampede import InputError, TrainingError
from stampede.atari import game, loading
from stampede.atari.oracle import rom_path

SHORT = {"atari.frame_cap": 1200, "atari.mode": 1, "atari.difficulty": 2, "atari.fire_reset": True}


@pytest.mark.slow
def test_it_changes_no_score_and_says_that_it_was_done():
    options = {"games": 3, "protocol": "dopamine", "settings": SHORT}
    plain, checked = (stampede.evaluate("pong", verify=verify, **options) for verify in (False, True))
    assert (plain.verified, checked.verified, checked.scores) == (False, True, plain.scores)
    assert any(checked.scores)
    assert "verified" in str(checked)


def test_it_fails_at_the_first_reward_that_differs(monkeypatch):
    monkeypatch.setitem(game.table()["pong"], "score", "2 * ram(0x8E) - 2 * ram(0x8D)")
    wrong = game.Game("pong", rom_path("pong"), game.describe("pong", rom_path("pong")))
    monkeypatch.setitem(loading._GAMES, "pong", wrong)
    with pytest.raises(TrainingError, match=r"At frame \d+ of a game of pong, the reward is -?2, and ale-py gives -?1"):
        stampede.evaluate("pong", games=1, verify=True)


def test_only_atari_games_can_be_verified(probe_run):
    with pytest.raises(InputError, match="Only Atari games"):
        stampede.evaluate(probe_run, env=Delayed, verify=True)
