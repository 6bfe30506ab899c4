"""The smallest environment that trains, for tests of everything but learning."""

import gymnasium
import numpy as np
from gymnasium import spaces

import stampede

SMALL = {"replay.warmup": 32, "replay.capacity": 2000, "algorithm.batch": 16}


class Toy(gymnasium.Env):
    """Games of ten steps."""

    observation_space = spaces.Box(-10, 10, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, **options):
        self.time = 0

    def observe(self):
        return np.float32([self.time / 10, self.time % 3, 1])

    def info(self):
        return {}

    def reward(self, action):
        return float(np.all(action == self.time % 3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        reward = self.reward(action)
        self.time += 1
        return self.observe(), reward, self.time == 10, False, self.info()


def toy(**members):
    return type("Variant", (Toy,), members)


def quick(env=Toy, out="run", steps=64, **options):
    return stampede.train(env, out=out, steps=steps, **{"runtime": "local", "progress": False, **options})
