"""Small environments whose best behaviour is known."""

import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Probe(gymnasium.Env):
    """Its whole state is a list of numbers, so it can offer snapshots."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start()
        return self.observe(), {}

    def snapshot(self):
        return list(self.state)

    def restore(self, snapshot):
        self.state = list(snapshot)


class Delayed(Probe):
    """The first action must match a cue, and the reward comes two steps later: it takes bootstrapping."""

    observation_space = spaces.Box(0, 1, (7,))
    action_space = spaces.Discrete(3)

    def start(self):
        return [int(self.np_random.integers(3)), 0, 0]

    def observe(self):
        cue, time, right = self.state
        return np.eye(7, dtype=np.float32)[cue if time == 0 else 3 + 2 * min(time - 1, 1) + right]

    def step(self, action):
        cue, time, right = self.state
        self.state = [cue, time + 1, int(action == cue) if time == 0 else right]
        return self.observe(), float(2 * right - 1) * (time == 2), time == 2, False, {}


class Lottery(Probe):
    """Each step pays 0.1, and one in a hundred ends the episode. Observations are noise, and actions change nothing."""

    observation_space = spaces.Box(0, 1, (8,))
    action_space = spaces.Discrete(4)

    def start(self):
        return [0]

    def observe(self):
        return self.np_random.random(8, np.float32)

    def step(self, action):
        return self.observe(), 0.1, bool(self.np_random.random() < 0.01), False, {}


class Prompt(Delayed):
    """The reward comes at once. Returns that are standardised within an episode can credit nothing later."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(2 * self.state[2] - 1) * (self.state[1] == 1), *rest


class Memory(Probe):
    """The last action must match a cue that showed only at the start."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(2)

    def start(self):
        return [int(self.np_random.integers(2)), 0]

    def observe(self):
        cue, time = self.state
        return np.eye(4, dtype=np.float32)[cue if time == 0 else 1 + min(time, 2)]

    def step(self, action):
        cue, time = self.state
        self.state = [cue, time + 1]
        return self.observe(), (1.0 if action == cue else -1.0) * (time == 2), time == 2, False, {}


class Counting(Probe):
    """Observes 10·game + step. Games last three steps, reward 1, 2, 3, and alternately terminate and truncate."""

    observation_space = spaces.Box(0, 1e6, (1,))
    action_space = spaces.Discrete(2)
    state = (-1, 0)

    def start(self):
        return [self.state[0] + 1, 0]

    def observe(self):
        return np.array([10 * self.state[0] + self.state[1]], np.float32)

    def step(self, action):
        game = self.state[0]
        time = self.state[1] + 1
        self.state = [game, time]
        return self.observe(), float(time), time == 3 and game % 2 == 0, time == 3 and game % 2 == 1, {}


class Catch(Probe):
    """A ball falls down one of 5 columns in 4 steps, drawn on 84×84 pixels. Catching it scores 1, missing −1."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = spaces.Discrete(3)

    def start(self):
        return [int(self.np_random.integers(5)), 0, 2]

    def observe(self):
        column, row, paddle = self.state
        frame = np.zeros((84, 84), np.uint8)
        frame[2 + 16 * row : 14 + 16 * row, 4 + 16 * column : 16 + 16 * column] = 255
        frame[72:80, 2 + 16 * paddle : 18 + 16 * paddle] = 255
        return frame

    def step(self, action):
        column, row, paddle = self.state
        self.state = [column, row + 1, min(max(paddle + int(action) - 1, 0), 4)]
        landed = row + 1 == 4
        return self.observe(), (1.0 if self.state[2] == column else -1.0) * landed, landed, False, {}


class KeyDoor(Probe):
    """Fetch the key, open the door and reach the treasure within 60 steps. Each of the three scores 1."""

    PLAN = (
        "K...#...T",
        "....#....",
        "....#....",
        "....#....",
        "....D....",
        "...S#....",
    )
    CELLS = len(PLAN) * len(PLAN[0])
    observation_space = spaces.Box(0, 1, (CELLS + 2,))
    action_space = spaces.Discrete(4)

    def start(self):
        return [*divmod("".join(self.PLAN).index("S"), len(self.PLAN[0])), 0, 0]

    def observe(self):
        row, column, found, _ = self.state
        observation = np.zeros(self.CELLS + 2, np.float32)
        observation[row * len(self.PLAN[0]) + column] = 1
        observation[self.CELLS : self.CELLS + found] = 1
        return observation

    def step(self, action):
        row, column, found, time = self.state
        down, right = [(-1, 0), (1, 0), (0, -1), (0, 1)][action]
        is_inside = 0 <= row + down < len(self.PLAN) and 0 <= column + right < len(self.PLAN[0])
        cell = self.PLAN[row + down][column + right] if is_inside else "#"
        if cell != "#" and (cell != "D" or found):
            row = row + down
            column = column + right
        reward = int(cell == "KDT"[found])
        self.state = [row, column, found + reward, time + 1]
        return self.observe(), float(reward), found + reward == 3 or time + 1 == 60, False, {}


class Faulty(Delayed):
    """Goes wrong after 300 steps."""

    def __init__(self, fault):
        self.fault = fault
        self.steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps > 300:
            if self.fault == "raise":
                raise ZeroDivisionError("the probe broke")
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                time.sleep(1000)
            reward = float("nan")
        return observation, reward, *rest


def greedy_score(policy, env, games=60):
    """The mean score of a policy in a plain Gymnasium loop."""
    total = 0.0
    for game in range(games):
        observation, _ = env.reset(seed=game)
        policy.reset()
        over = False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation, greedy=True))
            total = total + reward
            over = terminated or truncated
    return total / games
