"""Whatever an environment declares and returns, it trains or is refused in a sentence."""

import tempfile
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from harness import train
from hypothesis import given
from hypothesis import strategies as st

import stampede
from stampede import InputError, TrainingError
from stampede.envs.spaces import Encoding
from stampede.envs.task import Task

# Each turns a good step into a bad one, and names a word of the refusal.
FAULTS = {
    "four values": (lambda o, r, t: (o, r, t, {}), "4 values"),
    "nothing": (lambda o, r, t: None, "NoneType"),
    "nan reward": (lambda o, r, t: (o, float("nan"), t, False, {}), "reward nan"),
    "infinite reward": (lambda o, r, t: (o, -np.inf, t, False, {}), "reward -inf"),
    "huge reward": (lambda o, r, t: (o, 1e39, t, False, {}), "reward 1e"),
    "two rewards": (lambda o, r, t: (o, np.ones(2), t, False, {}), "one finite number"),
    "no reward": (lambda o, r, t: (o, None, t, False, {}), "reward None"),
    "nan observation": (lambda o, r, t: (np.full(np.shape(o), np.nan), r, t, False, {}), "observation"),
    "other shape": (lambda o, r, t: (np.zeros(11), r, t, False, {}), "observation"),
    "two endings": (lambda o, r, t: (o, r, np.ones(2), False, {}), "terminated"),
}


class Toy(gymnasium.Env):
    """Four steps of 25 points."""

    def __init__(self, space=None, fault=None, good_steps=0):
        self.observation_space = spaces.Box(0, 1, (3,)) if space is None else space
        self.action_space = spaces.Discrete(2)
        self.fault = fault
        self.good_steps = good_steps

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        self.good_steps -= 1
        outcome = self.observation_space.sample(), 25.0, self.time == 4
        return FAULTS[self.fault][0](*outcome) if self.fault and self.good_steps < 0 else (*outcome, False, {})


boxes = st.builds(
    lambda shape, kind: spaces.Box(kind[0], kind[1], shape, kind[2]),
    st.sampled_from([(), (0,), (5,), (3, 4), (24, 24), (24, 24, 3), (3, 24, 24), (2, 3, 24, 24), (1, 1, 1, 1, 2)]),
    st.sampled_from(
        [(0, 255, np.uint8), (0, 1, np.uint8), (0, 255, np.float32), (-np.inf, np.inf, float), (0, 9, int)]
    ),
)
plain = boxes | st.sampled_from([spaces.Discrete(3, start=-1), spaces.MultiBinary(4), spaces.MultiDiscrete([2, 3])])
all_spaces = st.one_of(
    plain,
    plain,
    st.builds(
        lambda first, second: spaces.Dict(a=first, b=spaces.Tuple([second])), plain, plain | st.just(spaces.Text(3))
    ),
)
WRAPPERS = [
    lambda env: wrappers.ClipReward(env, -1, 1),
    lambda env: wrappers.FrameStackObservation(env, 2),
    lambda env: None,
    wrappers.NormalizeReward,
    wrappers.RecordEpisodeStatistics,
    wrappers.FlattenObservation,
    wrappers.GrayscaleObservation,
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@given(
    all_spaces,
    st.lists(st.sampled_from(WRAPPERS), max_size=2),
    st.booleans(),
    st.none() | st.none() | st.sampled_from(sorted(FAULTS)),
)
def test_each_trains_or_is_refused_in_a_sentence(space, layers, is_inside, fault):
    def make():
        env = Toy(space, fault)
        for layer in layers * is_inside:
            env = layer(env)
        return env

    with tempfile.TemporaryDirectory() as folder:
        options = {"wrappers": [] if is_inside else layers, "runtime": "local", "steps": 20, "out": f"{folder}/run"}
        try:
            run = train(make, "a2c", {"actors": 2}, **options)
        except InputError as error:
            message = str(error)
        else:
            assert (fault, run.score, run.updates) == (None, 100, 2)
            return
    assert fault or layers or "Text" in str(space) or "(0,)" in str(space)
    assert "\n" not in message
    assert len(message) < 500


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_step_stops_play_at_that_step(fault):
    env = Task.find("toy:make", None, lambda: Toy(fault=fault, good_steps=2)).make(np.random.SeedSequence(0))
    env.reset()
    env.step(0)
    env.step(0)
    with pytest.raises(TrainingError, match=FAULTS[fault][1]):
        env.step(0)


def test_a_run_resumes_after_a_reward_that_is_no_number():
    settings = {"actors": 1, "replay.warmup": 10, "replay.capacity": 500, "checkpoints.steps": 24}
    with pytest.raises(TrainingError, match="reward nan"):
        train(lambda: Toy(fault="nan reward", good_steps=60), "fast", settings, runtime="local", steps=200, out="run")
    assert stampede.resume("run", env=Toy, progress=False).steps >= 200


def test_code_that_cannot_serve_several_actors_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent"):
        train(lambda: lock and Toy(), "a3c", workers=1, steps=80)
    only = Toy()
    with pytest.raises(InputError, match="already being played"):
        train(lambda: only, "a2c", runtime="local", steps=80)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 24, 30), (0, 1, 2, 3)),
        ((2, 24, 30, 3), (0, 3, 1, 2)),
        ((4, 1, 24, 30), (0, 1, 2, 3)),
        ((40, 24, 30, 1), (0, 3, 1, 2)),
        ((8, 8, 12), (2, 0, 1)),
        ((12, 8, 8), (0, 1, 2)),
        ((24, 30), (0, 1)),
    ],
)
def test_images_are_laid_out_by_channel_and_scaled_by_their_bound(shape, axes):
    image = np.random.default_rng(0).integers(256, size=shape)
    planes = image.transpose(axes)
    expected = planes.reshape(-1, *planes.shape[-2:])
    for dtype in np.uint8, np.int64:
        assert np.array_equal(Encoding.of(spaces.Box(0, 255, shape, dtype)).encode(image.astype(dtype)), expected)
    assert np.allclose(Encoding.of(spaces.Box(0, 255, shape)).encode(image), expected / 255)
    assert np.array_equal(Encoding.of(spaces.Box(0, 1, shape, np.uint8)).encode(image % 2), expected % 2 * 255)


@pytest.mark.parametrize(("high", "dtype", "value"), [(255, np.uint8, 0.5), (255, float, 0.5), (1, float, 200)])
def test_act_refuses_frames_on_another_scale(high, dtype, value):
    run = train(lambda: Toy(spaces.Box(0, high, (1, 24, 24), dtype)), "a2c", runtime="local", steps=1)
    with pytest.raises(InputError, match="its values"):
        stampede.load_policy(run).act(np.full((1, 24, 24), value))


def test_a_stored_encoding_wins_over_the_one_that_would_be_chosen_now(monkeypatch):
    def make():
        return Toy(spaces.Box(0, 255, (24, 24)))

    flat = Encoding(kind="vector", shape=[576])
    with monkeypatch.context() as patch:
        patch.setattr(Encoding, "of", lambda space: flat)
        run = train(make, "a2c", runtime="local", steps=80)
    assert Encoding.of(make().observation_space).kind == "image"
    assert stampede.evaluate(run, 1, env=make).mean == 100
    resumed = stampede.resume(run, steps=160, env=make, progress=False)
    for later in resumed, train(make, None, init=run, runtime="local", steps=80):
        assert stampede.load_policy(later).card.interface.encoding == flat
