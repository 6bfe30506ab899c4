"""Storing, importing and converting demonstrations."""

import gzip
import io
import json
import os
import pickle
import sqlite3
from pathlib import Path

import cv2
import gymnasium
import h5py
import minari
import numpy as np
import pytest
from harness import FIXTURES, assert_refused, atari, command, contents
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from recordings import collection_game, cued_game, emulated_game, write_collection, write_dataset

import stampede
from stampede import InputError
from stampede.demos.dataset import Dataset
from stampede.demos.games import replayed_frames
from stampede.demos.inert_pickle import load_arrays
from stampede.demos.loading import load_demos
from stampede.envs.task import describe


def demos_for(path, rom="breakout", notes=None, **settings):
    env = atari(rom, **settings)
    return load_demos(Path(path), describe(rom, env), None, ([] if notes is None else notes).append)


def test_minari_opens_what_was_written_pixel_for_pixel(monkeypatch):
    games = [cued_game(0), cued_game(1, finished=False)]
    games[0].frames[:] = np.random.default_rng(0).integers(256, size=games[0].frames.shape)
    for game in games:
        write_dataset("mine-v0", [game])
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.getcwd())
    theirs = minari.load_dataset("mine-v0")
    assert (theirs.total_steps, list(minari.list_local_datasets())) == (120, ["mine-v0"])
    for game, ours, episode in zip(games, Dataset(Path("mine-v0")), theirs.iterate_episodes(), strict=True):
        np.testing.assert_equal(vars(ours), vars(game))
        np.testing.assert_equal((episode.observations, episode.actions), (game.frames, game.actions))
        assert (episode.terminations[-1], episode.truncations[-1]) == (game.finished, not game.finished)


def test_a_failed_write_keeps_the_earlier_games():
    def failing():
        yield cued_game(1)
        raise OSError("No space left on device")

    before = contents(write_dataset("demos", [cued_game(0)]))
    with pytest.raises(InputError, match="No space"):
        write_dataset("demos", failing())
    assert contents("demos") == before


def test_a_dataset_takes_only_games_like_its_own():
    write_dataset("demos", [cued_game(0)])
    with pytest.raises(InputError, match="game=breakout, not pong"):
        write_dataset("demos", [cued_game(0)], rom="pong")
    with pytest.raises(InputError, match="skip=4, not 3"):
        write_dataset("demos", [cued_game(0)], skip=3)


def test_format_1_opens():
    (game,) = Dataset(FIXTURES / "format-1-demos")
    np.testing.assert_equal(vars(game), vars(cued_game(0, steps=2)))


@pytest.mark.parametrize("kind", ["screens", "jpeg", "stacks"])
def test_datasets_that_minari_wrote(kind, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", os.getcwd())
    env = gymnasium.make("ALE/Breakout-v5", frameskip=1 if kind == "stacks" else 4)
    if kind == "stacks":
        env = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
    actions = [1, 2, 3, 3, 0]
    seen = [env.reset(seed=0)[0]]
    seen += [env.step(action)[0] for action in actions]
    episode = EpisodeBuffer(
        observations=seen,
        actions=actions,
        rewards=[1.0] * 5,
        terminations=[False] * 5,
        truncations=[False] * 4 + [True],
    )
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers(
            "theirs-v0", [episode], env, algorithm_name="script", jpeg_encoding=kind == "jpeg"
        )
    notes = []
    demos = demos_for("theirs-v0", notes=notes)
    last = (
        seen[4][-1]
        if kind == "stacks"
        else cv2.resize(cv2.cvtColor(seen[4], cv2.COLOR_RGB2GRAY), (84, 84), interpolation=cv2.INTER_AREA)
    )
    error = np.abs(np.asarray(demos.observations(np.array([4])))[0, -1] - last.astype(int))
    assert error.mean() < 3 if kind == "jpeg" else error.max() <= 1
    assert (demos["actions"].tolist(), demos["terminated"].any()) == (actions, False)
    assert len(notes) == {"stacks": 0, "screens": 1, "jpeg": 2}[kind]
    summary = stampede.describe_demos("theirs-v0")
    assert (summary.protocol, summary.games[0]["player"], summary.games[0]["score"]) == (
        "classic+sticky=0.25",
        "script",
        5,
    )


def test_a_dataset_without_spaces_is_refused_before_anything_is_imported(capsys):
    file = write_dataset("demos", [cued_game(0)]) / "data" / "metadata.json"
    Path("planted.py").write_text("open('imported', 'w')")
    spec = gymnasium.envs.registration.EnvSpec("Planted-v0", "planted:make").to_json()
    file.write_text(json.dumps({**json.loads(file.read_text()), "observation_space": None, "env_spec": spec}))
    assert_refused(capsys, "import code", "demos", "show", "demos")


@pytest.mark.parametrize(
    ("damage", "cause"), [("cut", "damaged"), ("link", "link"), ("huge", "limit"), ("newer", "Upgrade")]
)
def test_a_damaged_dataset(damage, cause, capsys):
    data = write_dataset("demos", [cued_game(0)]) / "data"
    if damage == "cut":
        os.truncate(data / "main_data.hdf5", 5000)
    elif damage == "newer":
        (data / "metadata.json").write_text((data / "metadata.json").read_text().replace('"format": 1', '"format": 2'))
    else:
        with h5py.File(data / "main_data.hdf5", "a") as file:
            del file["episode_0/observations"]
            if damage == "link":
                file["episode_0/observations"] = h5py.ExternalLink("other.hdf5", "images")
            else:
                file.create_dataset("episode_0/observations", (10**7, 84, 84), np.uint8, chunks=(1, 84, 84))
    assert_refused(capsys, cause, "demos", "show", "demos")


def test_import_keeps_rows_and_does_not_shift_labels(capsys):
    files = write_collection("source", [collection_game(), collection_game(), collection_game(30)])
    files[1][0].unlink()
    assert command("demos", "import", "source", "--out", "demos", "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert [(game["rows"], game["score"]) for game in summary["games"]] == [(20, 138), (30, 383)]
    assert summary["skipped"] == ["host/2020_1: BreakoutNoFrameskip-v4.pkl is missing"]
    demos = demos_for("demos")
    rows = np.array([4, 5, 6, 7, 8, 9, 14, 15, 16, 17, 18, 19])
    assert (np.asarray(demos.observations(np.arange(12)))[:, :, 0, 0] == rows[:, None] - [4, 3, 2, 1]).all()
    assert (demos["actions"][:12].tolist(), demos["rewards"][:12].tolist()) == ((rows % 4).tolist(), rows.tolist())
    assert rows[demos["terminated"][:12]].tolist() == [9, 19]
    assert rows[demos_for("demos", life_loss=False)["terminated"][:12]].tolist() == [19]
    assert command("demos", "show", "demos") == 0
    assert "2 games of breakout, 34 steps" in capsys.readouterr().out
    assert_refused(capsys, "already holds", "demos", "import", "source", "--out", "demos")


def preset_for(demos):
    run = stampede.train("breakout", demos=demos, steps=1, settings={"demos.pretraining": 1}, runtime="local")
    return stampede.load_policy(run).card.preset


def test_an_imported_game_is_drawn_again_from_its_emulator_states():
    images, table = emulated_game()
    write_collection("source", [(images, table)])
    stampede.import_demos("source", "demos")
    dataset = Dataset(Path("demos"))
    (game,) = dataset
    again = replayed_frames("breakout", dataset.conditions.atari, game)
    assert len(np.unique(images, axis=0)) > 50
    assert np.abs(again[1:].astype(int) - images[1:]).max() <= 1
    assert preset_for("demos") == "fast"


@pytest.mark.parametrize("fault", ["reversed", "noise", "few"])
def test_states_that_do_not_fit_an_imported_game_are_left_out(fault):
    images, table = emulated_game()
    states = table["full_state"]
    noise = np.random.default_rng(0).integers(256, size=states.shape, dtype=np.uint8)
    table["full_state"] = {"reversed": states[::-1].copy(), "noise": noise, "few": states[:9]}[fault]
    write_collection("source", [(images, table)])
    stampede.import_demos("source", "demos")
    assert not Dataset(Path("demos")).can_be_replayed
    assert (np.asarray(demos_for("demos").observations(np.arange(50)))[:, -1] == images[3:53]).all()


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("forbidden", "mkdir, which is not on the allow-list"),
        ("objects", "other than numbers"),
        ("memo", "intricate"),
        ("cut pickle", "pkl cannot be used"),
        ("cut archive", "is cut short"),
        ("oversized", "unpacks to far more"),
        ("few images", "demo.db lists 20 rows"),
        ("score", "demo.db says"),
        ("path", "not a plain one"),
        ("index", "demo.db' is damaged"),
    ],
)
def test_import_names_what_is_wrong(fault, cause, capsys):
    images, table = collection_game()
    ((pickled, archive),) = write_collection("source", [(images, table)])
    if fault in ("forbidden", "objects"):
        pickled.write_bytes(pickle.dumps({**table, "actions": Planted() if fault == "forbidden" else np.array([None])}))
    elif fault == "memo":
        pickled.write_bytes(b"\x80\x04Nr\xff\xff\xff\x7f.")
    elif fault.startswith("cut"):
        os.truncate(pickled if fault == "cut pickle" else archive, 300)
    elif fault == "oversized":
        archive.write_bytes(gzip.compress(bytes(10**7)))
    elif fault == "few images":
        with h5py.File(content := io.BytesIO(), "w") as file:
            file["images"] = images[:5]
        archive.write_bytes(gzip.compress(content.getvalue()))
    elif fault == "index":
        Path("source/demo.db").write_text("not a database")
    else:
        with sqlite3.connect("source/demo.db") as database:
            database.execute(
                "UPDATE demo_samples SET " + ("total_reward = 1" if fault == "score" else "hostname = '..'")
            )
    assert_refused(capsys, cause, "demos", "import", "source", "--out", "demos")
    assert not Path("planted").exists()


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_mangled_pickle_gives_arrays_or_a_value_error(changes):
    content = bytearray(pickle.dumps(collection_game()[1], 4))
    for place, value in changes:
        content[place % len(content)] = value
    try:
        (actions,) = load_arrays(bytes(content), ("actions",))
    except ValueError:
        return
    assert actions.dtype.kind in "iufb"


def test_frames_and_actions_are_converted_to_the_agents():
    game = cued_game(0)
    notes = []
    write_dataset("demos", [game])
    demos = demos_for("demos", notes=notes, size=88, stack=2, zero_fill=True, action_set="full")
    first = np.asarray(demos.observations(np.array([0])))[0]
    assert first.shape == (2, 88, 88) and not first[0].any()
    assert first[1].mean() == pytest.approx(game.frames[0].mean(), rel=0.01)
    assert demos["actions"].tolist() == [[0, 1, 3, 4][action] for action in game.actions]
    assert "resized from 84 to 88" in notes[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pong"], "games of 'breakout', not of 'pong'"),
        (["CartPole-v1"], "not of 'CartPole-v1'"),
        (["breakout", "--set", "atari.skip=3"], "atari.skip=4"),
        (["breakout", "--set", "atari.preprocessing=crop84"], "cannot be made from"),
        (["breakout", "--set", "atari.action_subset=[1,2]"], "actions that the agent lacks"),
    ],
)
def test_what_cannot_be_converted_is_refused(arguments, cause, capsys):
    write_dataset("demos", [cued_game(0)])
    assert_refused(capsys, cause, "train", *arguments, "--preset", "a2c", "--demos", "demos")
