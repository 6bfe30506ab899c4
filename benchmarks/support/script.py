"""The command line of a benchmark: one subcommand for each measurement, which gives rows of JSON."""

import argparse
import inspect
import json
import shlex
import sys
import tempfile
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stampede import InputError
from support.provenance import commit, machine

Row = dict[str, Any]
Rows = Iterator[Row]


def _add_options(parser: argparse.ArgumentParser, measurement: Callable[..., Rows]) -> None:
    for name, parameter in inspect.signature(measurement).parameters.items():
        is_list = typing.get_origin(parameter.annotation) is Sequence
        kind = typing.get_args(parameter.annotation)[0] if is_list else parameter.annotation
        if name == "runs":
            parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
        elif parameter.default is parameter.empty:
            parser.add_argument(name, type=kind)
        else:
            shown = " ".join(map(str, parameter.default)) if is_list else parameter.default
            options = {"default": parameter.default, "nargs": "+" if is_list else None, "help": f"default: {shown}"}
            parser.add_argument(f"--{name.replace('_', '-')}", type=kind, **options)


def run_script(description: str | None, *measurements: Callable[..., Rows]) -> None:
    """A measurement's parameters become its options. One called `runs` gets a folder, by default a temporary one."""
    parser = argparse.ArgumentParser(description=description)
    commands = parser.add_subparsers(required=True)
    for measurement in measurements:
        text = inspect.getdoc(measurement) or ""
        command = commands.add_parser(
            measurement.__name__.replace("_", "-"), help=text.split("\n")[0], description=text
        )
        command.add_argument("--out", type=Path, help="write the JSON to this file too")
        command.set_defaults(measurement=measurement)
        _add_options(command, measurement)
    options = vars(parser.parse_args())
    measurement = options.pop("measurement")
    out = options.pop("out")
    rows: list[Row] = []
    result = {"command": _command_line(options), "commit": commit(), "machine": machine(), "rows": rows}
    with tempfile.TemporaryDirectory() as scratch:
        if "runs" in options:
            options["runs"] = (options["runs"] or Path(scratch)).resolve()
            options["runs"].mkdir(parents=True, exist_ok=True)
        try:
            for row in measurement(**options):
                print(json.dumps(row), file=sys.stderr)  # so that a later failure loses nothing
                rows.append(row)
        except InputError as error:
            raise SystemExit(str(error)) from None
    print(as_json(result), end="")
    if out is not None:
        out.write_text(as_json(result), encoding="utf-8")


def _command_line(options: dict[str, Any]) -> str:
    """Results are published, so this leaves out where things go, and gives any other path its parameter's name."""
    places = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    places.add_argument("--out")
    places.add_argument("--runs")
    names = {value: name.upper() for name, value in options.items() if isinstance(value, Path)}
    words = [names.get(Path(word), word) for word in places.parse_known_args()[1]]
    return shlex.join([Path(sys.argv[0]).name, *words])


def as_json(result: Row) -> str:
    """A line for each row, which keeps differences readable."""
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in result.items() if key != "rows")
    rows = ",\n".join(f"    {json.dumps(row)}" for row in result["rows"])
    return f'{{\n{head}  "rows": [\n{rows}\n  ]\n}}\n'
