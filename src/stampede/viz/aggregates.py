"""Figures of results over many games, with 95% intervals (Agarwal et al. 2021)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stampede.evaluation.statistics import Estimate
from stampede.viz.canvas import Canvas, Target, drawing, method_style, published_style

_SCREEN_WIDTH = 7.5
_WIDEST_LINEAR_AXIS = 8  # a few games score hundreds of times the human's, and would leave no room for the rest


class Band(NamedTuple):
    """A line of estimates. A method with nothing to show has no places."""

    places: np.ndarray
    estimates: Sequence[Estimate]
    is_published: bool = False


def _size(target: Target) -> tuple[float, float]:
    width = target.width or _SCREEN_WIDTH
    return width, min(max(0.52 * width, 2.0), 5.0)


def _draw_bands(canvas: Canvas, bands: Mapping[str, Band]) -> Any:
    axes = canvas.figure.add_subplot()
    own = sum(not band.is_published for band in bands.values())
    for index, (label, band) in enumerate(bands.items()):
        if not len(band.places):
            continue
        style = published_style(index - own) if band.is_published else method_style(index)
        marker = "o" if band.places[0] == band.places[-1] else None
        (canvas.lines[label],) = axes.plot(band.places, [each.value for each in band.estimates], marker=marker, **style)
        if band.estimates[0].interval:
            ends = np.array([each.interval for each in band.estimates]).T
            axes.fill_between(band.places, *ends, color=style["color"], alpha=0.18, linewidth=0)
    return axes


def draw_aggregate(bands: Mapping[str, Band], title: str, target: Target) -> None:
    from matplotlib.ticker import EngFormatter, PercentFormatter

    with drawing(target, *_size(target)) as canvas:
        axes = _draw_bands(canvas, bands)
        axes.set(xlabel="steps", ylabel="IQM of human-normalised\ntraining scores", xlim=(0, None))
        axes.set_title(canvas.wrapped(title, 0.75))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_profiles(bands: Mapping[str, Band], title: str, target: Target) -> None:
    from matplotlib.ticker import PercentFormatter

    with drawing(target, *_size(target)) as canvas:
        axes = _draw_bands(canvas, bands)
        axes.set(xlabel="human-normalised score τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02), xmargin=0)
        axes.set_title(canvas.wrapped(title, 0.75))
        if max(np.abs(band.places).max() for band in bands.values()) > _WIDEST_LINEAR_AXIS:
            axes.set_xscale("symlog", linthresh=1)
            axes.set_xlabel("human-normalised score τ, logarithmic beyond 100%")
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0 if axes.get_xscale() == "symlog" else None))


def draw_improvements(chances: Mapping[tuple[str, str], Estimate], target: Target) -> None:
    width = target.width or _SCREEN_WIDTH
    with drawing(target, width, 1) as canvas:
        names = ["\n".join(canvas.wrapped(text, 0.48) for text in (first, f"> {second}")) for first, second in chances]
        lines = max(name.count("\n") for name in names) + 1
        canvas.figure.set_figheight(0.65 + len(names) * (0.12 + 0.17 * lines))
        axes = canvas.figure.add_subplot()
        for row, chance in enumerate(chances.values()):
            if chance.interval:
                axes.plot(chance.interval, [row, row], color="C0", alpha=0.35, linewidth=8, solid_capstyle="butt")
            axes.plot(chance.value, row, "o", color="C0")
        axes.axvline(0.5, color="black", linewidth=0.8)
        axes.set(xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5))
        axes.set_xlabel(canvas.wrapped("probability of improvement", 0.45))
        axes.set_yticks(range(len(names)), names)
