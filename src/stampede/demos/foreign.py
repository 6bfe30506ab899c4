"""Works out how a Minari dataset from elsewhere was made, from its metadata alone: nothing is imported.

Only what is listed here is understood. Anything else is named, because it may change what a step or a score means.
"""

import json
from typing import Any

import numpy as np

from stampede.config.atari import Atari
from stampede.config.games import EMULATORS, find_game
from stampede.demos.games import Conditions
from stampede.util.errors import InputError

STATED_SKIP = "frames_per_step"  # the key of the metadata by which a user vouches for the unknown parts

_SCREEN_WIDTH = 160
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)

_EMULATORS = (*EMULATORS, "shimmy.atari_env:AtariEnv")
# The emulator's options that Stampede's settings can express, with the emulator's defaults.
_OPTIONS = {
    "frameskip": 4,
    "repeat_action_probability": 0.25,
    "full_action_space": False,
    "max_num_frames_per_episode": None,
}
_HARMLESS_OPTIONS = ("game", "obs_type", "render_mode", "continuous_action_threshold")
# Options that change nothing while they are None, 0 or False.
_SWITCHES = ("difficulty", "continuous", "sound_obs", "terminal_on_life_loss", "scale_obs")

# Wrappers are known by their package and class, because anybody may name a class `ResizeObservation`.
# These leave steps, actions and rewards as they are, and what they do to images shows in the shape.
_HARMLESS_WRAPPERS = {
    "gymnasium": (
        *("FrameStackObservation", "FrameStack", "GrayscaleObservation", "GrayScaleObservation", "ResizeObservation"),
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
        *("RecordVideo", "RenderCollection", "HumanRendering"),
    ),
    "minari": ("DataCollector",),
    "stable_baselines3": ("Monitor", "NoopResetEnv", "WarpFrame"),
}
# Gymnasium's wrappers that repeat an action, with the argument that says how often.
_REPEATING_WRAPPERS = {
    "AtariPreprocessing": "frame_skip",
    "MaxAndSkipObservation": "skip",
    "RepeatAction": "num_repeats",
}
_HARMLESS_ARGUMENTS = ("noop_max", "screen_size", "grayscale_obs", "grayscale_newaxis")


def conditions_of(metadata: dict[str, Any], shape: tuple[int, ...], name: str) -> tuple[Conditions, list[str]]:
    """The conditions as far as they are understood, and the parts of the environment that are not."""
    if not metadata.get("env_spec"):
        raise InputError(f"'{name}' does not store its environment's spec, so its game and frame skip are unknown.")
    spec = json.loads(metadata["env_spec"])
    options = {**_OPTIONS, **(spec.get("kwargs") or {})}
    game = find_game(str(options.get("game") or spec.get("id") or ""))
    if game is None:
        raise InputError(f"'{name}' is not a dataset of an Atari game (its environment is {spec.get('id')!r:.100}).")
    if options.get("obs_type") == "ram":
        raise InputError(f"'{name}' holds the console's RAM, and demonstrations must hold the screen.")
    height, width = gray_frames(np.zeros((1, *shape), np.uint8)).shape[1:]
    whole_screens = width == _SCREEN_WIDTH and height > _SCREEN_WIDTH
    if height != width and not whole_screens:
        raise InputError(f"'{name}' has observations of shape {shape}, which are neither screens nor square frames.")

    unknown = [] if spec.get("entry_point") in _EMULATORS else [f"the environment {spec.get('entry_point')}"]
    unknown += _unknown_options(options, (*_OPTIONS, *_HARMLESS_OPTIONS))
    repeats, unknown_wrappers = _read_wrappers(spec.get("additional_wrappers") or [])
    unknown += unknown_wrappers

    # A pair is a range that leaves out its end.
    skips = np.ravel(options["frameskip"]).tolist()
    low = skips[0]
    high = skips[-1] - (len(skips) > 1)
    skip = (low + high) * repeats // 2
    spread = (high - low) // 2
    if low != high and (repeats > 1 or (high - low) % 2):  # not uniform around a whole number
        unknown.append(f"a frame skip that varies from {low * repeats} to {high * repeats}")
        spread = 0
    stated = metadata.get(STATED_SKIP, skip)
    if type(stated) is not int or not 1 <= stated <= 100:
        raise InputError(f"'{name}' has {stated!r:.50} as its {STATED_SKIP}, which must be a whole number, 1 to 100.")
    if stated != skip and not unknown:
        raise InputError(f"'{name}' states {STATED_SKIP}={stated}, but its environment has {skip}. Remove that key.")

    atari = {
        "skip": stated,
        "skip_spread": spread if stated == skip else 0,
        "sticky": options["repeat_action_probability"],
        "action_set": "full" if options["full_action_space"] else "minimal",
        "size": 84 if whole_screens else width,
    }
    if options["max_num_frames_per_episode"]:
        atari["frame_cap"] = options["max_num_frames_per_episode"]
    conditions = Conditions(game=game.rom, atari=Atari.read(atari), whole_screens=whole_screens)
    return conditions, ["".join(filter(str.isprintable, part[:100])) for part in unknown]


def _unknown_options(options: dict[str, Any], known: tuple[str, ...]) -> list[str]:
    return [
        f"{key}={value}"
        for key, value in options.items()
        if key not in known and value is not None and (value or key not in _SWITCHES)
    ]


def _read_wrappers(wrappers: list[dict[str, Any]]) -> tuple[int, list[str]]:
    """How often the known wrappers repeat each action, and what is not known."""
    repeats = 1
    unknown = []
    for wrapper in wrappers:
        name = wrapper["name"]
        package = str(wrapper.get("entry_point")).partition(".")[0]
        arguments = wrapper.get("kwargs") or {}
        count = _REPEATING_WRAPPERS.get(name)
        if package == "gymnasium" and count is not None and type(arguments.get(count)) is int:
            repeats *= arguments[count]
            unknown += [f"{name}'s {option}" for option in _unknown_options(arguments, (count, *_HARMLESS_ARGUMENTS))]
        elif name not in _HARMLESS_WRAPPERS.get(package, ()):
            unknown.append(f"the wrapper {name}")
    return repeats, unknown


def gray_frames(observations: np.ndarray) -> np.ndarray:
    """The newest frame of each observation, whether it is stacked, coloured or neither."""
    if observations.ndim < 3:
        raise ValueError("its observations are not images")
    if observations.ndim > 3 and observations.shape[1] <= 16:  # a stack, first
        observations = observations[:, -1]
    if observations.ndim == 3:
        return observations
    if observations.shape[-1] == 3:
        return np.stack([(image @ _LUMINANCE + 0.5).astype(np.uint8) for image in observations])
    return observations[..., -1]
