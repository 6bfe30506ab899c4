"""Asynchronous deep reinforcement learning on Atari, fast on ordinary CPUs.

The names in `__all__` are the public interface. They load on first use, so that importing the
package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stampede.errors import InputError, TrainingError

if TYPE_CHECKING:
    from stampede.demos.importer import import_demos
    from stampede.demos.recorder import record
    from stampede.demos.summary import describe_demos
    from stampede.reports.evaluation import Evaluation, evaluate
    from stampede.reports.export import export
    from stampede.reports.plots import plot
    from stampede.runs.policy import Policy, load_policy
    from stampede.studies.api import study
    from stampede.training.api import Run, resume, train
    from stampede.training.pretraining import pretrain
    from stampede.training.watching import watch

__all__ = [
    "Evaluation",
    "InputError",
    "Policy",
    "Run",
    "TrainingError",
    "describe_demos",
    "evaluate",
    "export",
    "import_demos",
    "load_policy",
    "plot",
    "pretrain",
    "record",
    "resume",
    "study",
    "train",
    "watch",
]
__version__ = "0.1.0"

_MODULES = {
    "export": "reports.export",
    "plot": "reports.plots",
    "study": "studies.api",
    "watch": "training.watching",
    "describe_demos": "demos.summary",
    "import_demos": "demos.importer",
    "record": "demos.recorder",
    "pretrain": "training.pretraining",
    "Evaluation": "reports.evaluation",
    "evaluate": "reports.evaluation",
    "Policy": "runs.policy",
    "load_policy": "runs.policy",
    "Run": "training.api",
    "resume": "training.api",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'stampede' has no attribute '{name}'")
    return getattr(import_module(f"stampede.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
