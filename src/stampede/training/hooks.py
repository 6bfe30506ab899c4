"""The user's own code in a run, and what a callback is given."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from stampede.config.code import Code, named_again
from stampede.config.identity import identity
from stampede.config.schema import Config
from stampede.envs.task import Task
from stampede.util.errors import InputError

if TYPE_CHECKING:
    from stampede.storage.policy import Policy


class Row(dict[str, Any]):
    """A row of metrics. It lists only numbers, as trackers require; a metric that has no value yet reads as None."""

    def __init__(self, values: Mapping[str, Any], make_policy: Callable[[], "Policy"] | None = None) -> None:
        super().__init__({name: value for name, value in values.items() if value is not None})
        self._names = list(values)
        self._make_policy = make_policy
        self._policy: Policy | None = None

    def __missing__(self, name: str) -> None:
        if name not in self._names:
            raise KeyError(name)

    @property
    def policy(self) -> "Policy":
        """A copy of the run's policy as it is now, which training does not change."""
        if self._policy is None:
            if self._make_policy is None:
                raise InputError("The run has moved on from this row. Take `row.policy` inside the callback.")
            self._policy = self._make_policy()
        return self._policy

    def detach(self) -> None:
        """So that a row that is kept neither gives later weights nor keeps the run's memory alive."""
        self._make_policy = None

    def copy(self) -> "Row":
        return Row(dict.fromkeys(self._names) | self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (dict.fromkeys(self._names) | self,)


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
