"""No setting vanishes from a config file, and none is too costly to refuse."""

import shutil
import tomllib
from pathlib import Path

import pytest
from harness import FIXTURES, contents, train
from probes import Delayed

import stampede
from stampede import InputError
from stampede.config.files import as_toml, read_config_file
from stampede.config.tables import parse_assignments, read_toml, tidy
from stampede.storage.folder import read_config
from stampede.training.resolve import resolve, resolve_resumed

FILE = Path("config.toml")
RELEASED = sorted(FIXTURES.rglob("config.toml"))


def resumed(text):
    FILE.write_text(text)
    return resolve_resumed(read_config(FILE), {}, 0)


def test_a_config_cut_at_any_byte_is_refused():
    config = resolve([{"env": "pong", "checkpoints": {"keep": 12}}])
    text = as_toml(config)
    assert resumed(text) == config
    for end in *range(0, len(text) - 1, 29), *range(len(text) - 40, len(text) - 1):
        with pytest.raises(InputError, match="cut off"):
            resumed(text[:end])


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.parent.name)
def test_a_released_config_opens_whole_or_not_at_all(file):
    lines = file.read_text().splitlines(keepends=True)
    assert resumed("".join(lines)).checkpoints.keep == tomllib.loads("".join(lines))["checkpoints"]["keep"]
    for end in range(len(lines)):
        with pytest.raises(InputError, match=r"cut off|not valid TOML"):
            resumed("".join(lines[:end]))


def test_a_changed_setting_is_named_and_a_lost_one_is_refused(capsys):
    file = train(Delayed, "a2c", {"returns.gamma": 0.5, "optimizer.clip": 7}, steps=80, out="run").path / FILE
    whole = file.read_text()
    file.write_text(whole.replace("clip = 7.0\n", ""))
    before = contents("run")
    with pytest.raises(InputError, match=r"config.toml' has lost the setting 'optimizer.clip', which was 7.0"):
        stampede.resume("run", steps=160, env=Delayed)
    assert contents("run") == before
    file.write_text(whole.replace("gamma = 0.5", "gamma = 0.75"))
    stampede.resume("run", steps=160, env=Delayed)
    assert "has changed returns.gamma from 0.5 to 0.75.\n" in capsys.readouterr().err


def test_a_released_run_that_lost_its_replay_table_is_refused():
    file = shutil.copytree(FIXTURES / "format-1", Path("run")) / FILE
    text = file.read_text()
    file.write_text(text[: text.index("[replay]")] + text[text.index("[transfer]") :])
    with pytest.raises(InputError, match=r"lost the setting 'replay\.capacity'"):
        stampede.resume("run", steps=2000, env=Delayed)


@pytest.mark.parametrize("stated", ["3", '"3"', "3.0", '" 3 "', '"1k"', "0", "true", '"one"', "[1]", "1.5"])
def test_a_format_is_checked_however_it_is_spelt(stated):
    FILE.write_text(f"format = {stated}")
    with pytest.raises(InputError, match="has format"):
        read_config_file(FILE)
    with pytest.raises(InputError, match="has format"):
        resolve([{"env": "pong"}, parse_assignments([f"format={stated}"])])


DEEP = {
    "key": "a." * 10_000 + "a = 1",
    "quoted": '"a" . ' * 10_000 + "a = 1",
    "quoted signs": "'=,#'." * 10_000 + "a = 1",
    "header": "[" + "a." * 10_000 + "a]",
    "inline": "x = {" + "a." * 10_000 + "a = 1}",
    "after text": 'x = """a""""\n' + "a." * 10_000 + "a = 1",
    "tables": "x = " + "{a = " * 200 + "1" + "}" * 200,
    "lists": "x = " + "[" * 200 + "]" * 200,
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_nesting_is_refused(name):
    FILE.write_text(DEEP[name])
    with pytest.raises(InputError, match=r"config.toml.*recurs"):
        read_toml(FILE)
    assert isinstance(parse_assignments([f"seed=1\n{DEEP[name]}"])["seed"], str)


def test_values_and_their_order_are_those_of_pythons_own_parser():
    text = 'z = "a.[\\u00a0"\nb = [1e-3, inf, 9223372036854775807]\n[y]\nk = {q = 1, a = 2}\n[a]\nt = """\n"x"""'
    FILE.write_text(text)
    assert repr(read_toml(FILE)) == repr(tomllib.loads(text))


def test_an_environments_own_keys_stay_as_typed():
    given = {"Env-Kwargs.N": 3, "env_kwargs": {"Map-Name": {"A.b": 1}}, "Optimizer.LR": 1}
    assert tidy(given) == {"env_kwargs": {"N": 3, "Map-Name": {"A.b": 1}}, "optimizer": {"lr": 1}}
