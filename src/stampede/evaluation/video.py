"""Pictures into an MP4 or a GIF file."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

from PIL import Image

from stampede.util.errors import require
from stampede.util.files import writing

MOST_GIF_PICTURES = 2000  # a GIF is held in memory until it is written

Add = Callable[[Image.Image], None]


def check_can_write(suffix: str) -> None:
    if suffix.lower() == ".mp4":
        require("av", "video", "An MP4 file")


@contextlib.contextmanager
def filming(path: Path, rate: float) -> Iterator[Add]:
    """A function that adds a picture. `rate` is in pictures a second."""
    check_can_write(path.suffix)
    with writing(path, (".mp4", ".gif")) as partial, (_mp4 if partial.suffix == ".mp4" else _gif)(partial, rate) as add:
        yield add


@contextlib.contextmanager
def _gif(path: Path, rate: float) -> Iterator[Add]:
    pictures: list[Image.Image] = []
    yield lambda picture: pictures.append(picture.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE))
    # Browsers take hundredths of a second, and slow down anything under two.
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=max(round(100 / rate), 2) * 10, loop=0)


@contextlib.contextmanager
def _mp4(path: Path, rate: float) -> Iterator[Add]:
    av = require("av", "video", "An MP4 file")
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        options = {"crf": "20", "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(100), options, pix_fmt="yuv420p")
        codec = stream.codec_context
        codec.thread_type = "FRAME"  # so that pictures are encoded while the next are drawn

        def add(picture: Image.Image) -> None:
            if not codec.is_open:
                codec.width, codec.height = picture.size
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))

        yield add
        container.mux(stream.encode())
