"""`plot`: learning curves, with a panel for each game and a band for each method's seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from typing import Any

from stampede.config.atari import are_unlike
from stampede.evaluation import published as references
from stampede.evaluation.scores import random_and_human
from stampede.util.errors import InputError, explaining_os_errors, suggest
from stampede.util.files import PathLike
from stampede.util.notebook import file_html
from stampede.util.progress import Baselines
from stampede.viz.canvas import (
    Target,
    check_width,
    drawing,
    figure_file,
    method_style,
    published_style,
    reference_style,
    renaming,
)
from stampede.viz.curves import AXES, History, across_seeds, columns_of, read_curve
from stampede.viz.labels import by_method, read_runs

Methods = Mapping[str, list[History]]  # by label

MOST_PANELS = 120


@dataclass(frozen=True)
class Plot:
    """The result of `plot`."""

    path: str
    runs: int
    warnings: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_html_(self) -> str | None:
        picture = file_html(Path(self.path))
        return picture and picture + "".join(f"<p>Warning: {escape(warning)}</p>" for warning in self.warnings)

    def __str__(self) -> str:
        lines = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*lines, f"Wrote {self.path}, of {self.runs} run{'s' * (self.runs > 1)}."])


def protocol_warnings(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """From each run's game and protocol."""
    protocols = defaultdict(set)
    for game, protocol in pairs:
        protocols[game].add(protocol)
    return [
        f"Scores on {game} are under unlike protocols, and cannot be compared: {' and '.join(sorted(found))}."
        for game, found in protocols.items()
        if are_unlike(found)
    ]


def _draw_seeds(axes: Any, seeds: list[History], style: dict[str, Any]) -> Any:
    places, scores = across_seeds([seed.curve for seed in seeds])
    (line,) = axes.plot(places, scores.mean(0), marker="o" if places[0] == places[-1] else None, **style)
    if len(seeds) > 1:
        axes.fill_between(places, scores.min(0), scores.max(0), color=style["color"], alpha=0.18, linewidth=0)
        for seed, last in zip(seeds, scores[:, -1], strict=True):  # seeds that went on for longer go on alone
            x, y = (values[seed.curve.x > places[-1]] for values in seed.curve)
            if len(x) > 2:
                axes.plot([places[-1], *x], [last, *y], color=style["color"], linewidth=0.6)
    return line


def _per_step(axis: str) -> int:
    return references.FRAMES_PER_STEP if axis == "frames" else 1


def _draw_baselines(axes: Any, baselines: Baselines) -> None:
    """Each is named on its line, since the legend is for methods."""
    shown = baselines.in_view(axes.dataLim.y1)
    lettering = {"color": reference_style("human")["color"], "fontsize": "x-small", "textcoords": "offset points"}
    for player, score in shown.items():
        axes.axhline(score, zorder=1, **reference_style(player))
        axes.annotate(player, (1, score), (-2, 2), xycoords=axes.get_yaxis_transform(), ha="right", **lettering)
    if "human" not in shown:
        axes.annotate(f"↑ human {baselines.human:,g}", (0, 1), (3, -1), xycoords="axes fraction", va="top", **lettering)
    axes.autoscale(axis="y")


def _draw_panel(axes: Any, game: str, methods: Methods, agents: Mapping[str, str], axis: str) -> dict[str, Any]:
    """Return its lines by label."""
    lines = {}
    end = 0.0
    for index, (label, histories) in enumerate(methods.items()):
        if seeds := [history for history in histories if history.game == game and len(history.curve.x)]:
            lines[label] = _draw_seeds(axes, seeds, method_style(index))
            end = max(end, *(seed.curve.x[-1] for seed in seeds))
    for index, (label, agent) in enumerate(agents.items()):
        steps = references.steps_until(agent, end / _per_step(axis))
        if len(steps) and references.has_game(game, agent):
            scores = [references.score_at(agent, game, step) for step in steps]
            (lines[label],) = axes.plot(steps * _per_step(axis), scores, marker=".", **published_style(index))
    return lines


def _lacking(quantity: str) -> str:
    return "No game has ended" if quantity == "score" else f"There is no value of {quantity}"


def _described(protocols: set[str]) -> str:
    return ("unlike protocols: " if are_unlike(protocols) else "protocol ") + " and ".join(sorted(protocols))


def draw(methods: Methods, agents: Mapping[str, str], axis: str, target: Target, quantity: str = "score") -> None:
    """`agents` are the published ones, by label."""
    protocols = defaultdict(set)
    for histories in methods.values():
        for history in histories:
            protocols[history.game].add(history.protocol)
    games = list(protocols)
    if len(games) > MOST_PANELS:
        raise InputError(f"A plot holds at most {MOST_PANELS} games, and these runs have {len(games)}.")
    most_columns = int(target.width / 1.5) if target.width else 3 if len(games) <= 12 else 5
    columns = 2 if len(games) == 4 and most_columns == 3 else min(len(games), most_columns)
    rows = math.ceil(len(games) / columns)
    width = target.width or max(4.0 * columns, 6.4)
    with drawing(target, width, rows * min(0.8 * width / columns, 3.2) + 0.4) as canvas:
        from matplotlib.ticker import EngFormatter

        shared = set.union(*protocols.values())
        lines: dict[str, Any] = {}
        for index, game in enumerate(games):
            axes = canvas.figure.add_subplot(rows, columns, index + 1)
            drawn = _draw_panel(axes, game, methods, agents, axis)
            lines |= drawn
            if drawn and quantity in ("score", "evaluation_score") and game in random_and_human():
                _draw_baselines(axes, random_and_human()[game])
            title = game if len(shared) == 1 else f"{game}, {_described(protocols[game])}"
            axes.set_title(canvas.wrapped(title if drawn else f"{game}: {_lacking(quantity).lower()}", 0.85 / columns))
            axes.set_xlim(0, None)
            axes.locator_params(nbins=3 if width / columns < 2.5 else 6)
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis != "seconds" else "{x:,g}")
            if index + columns >= len(games):
                axes.set_xlabel(AXES[axis])
            if index % columns == 0:
                axes.set_ylabel("training score" if quantity == "score" else quantity)
        notes = [_described(shared)] if len(shared) == 1 else []
        for label in (label for label in [*methods, *agents] if label in lines):
            seeds = max(sum(run.game == game for run in methods.get(label, [])) for game in games)
            canvas.lines[label + f" ({seeds} seeds)" * (seeds > 1)] = lines[label]
            notes += ["mean and range of seeds"] * (seeds > 1)
        shown_agents = [agent for label, agent in agents.items() if label in lines]
        if shown_agents and are_unlike([*shared, *(theirs := references.protocols_of(shown_agents))]):
            notes.append(f"the published scores use protocol {' and '.join(theirs)}")
        notes += references.remarks(shown_agents)
        canvas.legend_title = "; ".join(dict.fromkeys(notes))


@explaining_os_errors()
def plot(
    runs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    x: str = "steps",
    y: str = "score",
    published: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    width: float | None = None,
) -> Plot:
    """Draw the scores of training games. Runs whose settings differ only in seed and budget share a band.

    Args:
        runs: run folders, or folders of them.
        out: a PNG, SVG or PDF file.
        x: `steps`, `frames` or `seconds`.
        y: what to draw in place of the score: any column of the runs' logs, such as `td_error`.
        published: agents to draw beside them, from `dqn`, `c51`, `rainbow`, `iqn`, `der`, `drq` and `spr`.
        labels: what to call some of the methods, as in `{"fast": "Ours"}`.
        width: of the figure in inches, for print.
    """
    axis = x.strip().lower()
    if axis not in AXES:
        raise InputError(f"A plot runs over {', '.join(AXES)}, and not over '{x[:100]}'.")
    quantity = y.strip().lower()
    check_width(width)
    agents = {references.label(agent): agent for agent in references.find_agents(published)}
    if agents and axis == "seconds":
        raise InputError("Published scores go by steps, and not by time. Use --x steps or --x frames.")
    if agents and quantity not in ("score", "evaluation_score"):
        raise InputError(f"Only scores are published, and not {quantity[:100]}. Leave out --y or --published.")
    found = read_runs(runs)
    if quantity not in (known := dict.fromkeys(name for run in found for name in columns_of(run.path))):
        hint = suggest(quantity, known) or f" They have: {', '.join(known)}."
        raise InputError(f"The runs' logs have no column '{y[:100]}'.{hint}")
    histories = {run.path: History(run.game, run.protocol, read_curve(run.path, axis, quantity)) for run in found}
    warnings = [f"{_lacking(quantity)} in '{path}'." for path, history in histories.items() if not len(history.curve.x)]
    if len(warnings) == len(found):
        raise InputError(f"{warnings[0]} There is nothing to plot.")
    groups = by_method(found)
    shown = renaming([*groups, *agents], labels)
    methods = {shown[name]: [histories[run.path] for run in group] for name, group in groups.items()}
    with figure_file(out, width) as target:
        draw(methods, {shown[label]: agent for label, agent in agents.items()}, axis, target, quantity)
    warnings += protocol_warnings((run.game, run.protocol) for run in found)
    if agents:
        end = max(history.curve.x.max(initial=0) for history in histories.values()) / _per_step(axis)
        if any(len(references.steps_until(agent, end)) == 1 for agent in agents.values()):
            end = max(run.config.steps or end for run in found)  # the last game ends before the run does
        games = [run.game for run in found]
        warnings += references.caveats(agents.values(), games, [run.protocol for run in found], [end])
    return Plot(str(out), len(found), warnings)
