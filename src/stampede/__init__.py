"""Asynchronous deep reinforcement learning on Atari, fast on ordinary CPUs.

The names in `__all__` are the public interface. They load on first use, so that importing the
package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stampede.util.errors import InputError, TrainingError

if TYPE_CHECKING:
    from stampede.demos.importer import import_demos
    from stampede.demos.recorder import record
    from stampede.demos.summary import describe_demos
    from stampede.envs.view import make_env
    from stampede.evaluation.api import Evaluation, evaluate
    from stampede.evaluation.export import export
    from stampede.storage.policy import Policy, load_policy
    from stampede.studies.api import Study, study
    from stampede.studies.gathering import report
    from stampede.training.api import Run, resume, train
    from stampede.training.pretraining import pretrain
    from stampede.viz.plots import plot
    from stampede.viz.watch import watch

__all__ = [
    "Evaluation",
    "InputError",
    "Policy",
    "Run",
    "Study",
    "TrainingError",
    "describe_demos",
    "evaluate",
    "export",
    "import_demos",
    "load_policy",
    "make_env",
    "plot",
    "pretrain",
    "record",
    "report",
    "resume",
    "study",
    "train",
    "watch",
]
__version__ = "0.1.0"

_MODULES = {
    "export": "evaluation.export",
    "plot": "viz.plots",
    "Study": "studies.api",
    "study": "studies.api",
    "report": "studies.gathering",
    "watch": "viz.watch",
    "describe_demos": "demos.summary",
    "import_demos": "demos.importer",
    "record": "demos.recorder",
    "pretrain": "training.pretraining",
    "Evaluation": "evaluation.api",
    "evaluate": "evaluation.api",
    "Policy": "storage.policy",
    "load_policy": "storage.policy",
    "make_env": "envs.view",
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
