"""An algorithm's own modules, which `Algorithm.trainable` adds to the shared weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from stampede.algorithms.base import Algorithm, Context
from stampede.config.schema import Config, Replay
from stampede.frames import FrameFormat
from stampede.networks.engines import engine_for, new_engine
from stampede.networks.spec import NetworkSpec
from stampede.optim.writes import Writes
from stampede.replay.buffer import ReplayBuffer
from stampede.util.errors import InputError, TrainingError
from stampede.util.lazy import is_torch_loaded, torch


def is_users(kind: type[Algorithm]) -> bool:
    return kind.__module__.rpartition(".")[0] != __package__


def construct(kind: type[Algorithm], settings: Any, context: Context) -> Algorithm:
    """Torch is seeded meanwhile, so that a module that is never trained is the same in every process."""
    if not is_torch_loaded():
        return kind(settings, context)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(context.config.seed)
        return kind(settings, context)


def initial_module_weights(
    kind: type[Algorithm], settings: Any, config: Config, network: NetworkSpec, layout: FrameFormat
) -> np.ndarray:
    """Shared memory is laid out before any worker starts, so a user's algorithm is constructed once to find them."""
    flat = [np.zeros(0, np.float32)]

    def adopt(parameters: list[torch.nn.Parameter]) -> None:
        if parameters:
            flat.append(engine_for(torch.nn.ParameterList(parameters), trained=True).weights)

    if is_users(kind):
        from stampede.networks.building import initial_network

        engine = engine_for(initial_network(network, config.seed), trained=True)
        writes = Writes(engine, None)
        context = Context(
            config=config,
            engine=engine,
            target_engine=new_engine(network, False) if getattr(settings, "target_every", 0) else None,
            replay=ReplayBuffer(Replay(capacity=100), 1, layout, 0) if config.replay else None,
            random=np.random.default_rng(config.seed),
            steps=lambda: 0,
            record=lambda name, value: None,
            adopt=adopt,
        )
        construct(kind, settings, context)
        try:
            writes.share()
        except TrainingError:
            raise InputError(
                "The algorithm's __init__ changes the network, and would do so in every worker and at every resume. "
                "Choose the first weights with network.init, network= or --init."
            ) from None
    return np.concatenate(flat)
