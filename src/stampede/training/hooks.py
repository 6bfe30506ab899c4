"""The user's own code in a run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stampede.config.code import Code, named_again
from stampede.config.identity import identity
from stampede.config.schema import Config
from stampede.envs.task import Task
from stampede.training.row import Row
from stampede.util.errors import InputError

Callback = Callable[[Row], bool | None]


class Hooks(NamedTuple):
    network: Callable[..., Any] | None = None
    algorithm: Any = None
    callback: Callback | None = None

    def identity(self, task: Task) -> list[str]:
        code = {"env": task.own_code, "wrappers": task.wrappers, "network": self.network, "algorithm": self.algorithm}
        return identity(code)

    @classmethod
    def of(cls, config: Config, network: Code | None, algorithm: Code | None, callback: Callback | None) -> "Hooks":
        if callback is not None and not callable(callback):
            raise InputError("The callback must be a function that takes a row of metrics.")
        return cls(
            named_again(config.network.module, network, "network"),
            named_again(str(config.algorithm.get("name", "")), algorithm, "algorithm"),
            callback,
        )
