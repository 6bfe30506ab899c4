"""`export`: a policy as an ONNX model, from observations to action scores."""

import contextlib
import io
import logging
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stampede.config.code import Code
from stampede.envs.actions import ActionSpace
from stampede.envs.task import Task
from stampede.kernels.heads import MASKED
from stampede.networks.network import Network
from stampede.networks.trunks import SparseTrunk
from stampede.storage.policy import Policy, load_policy
from stampede.util.errors import InputError, TrainingError, require
from stampede.util.files import PathLike, writing

_BATCHES = 1, 7
_TOLERANCE = 1e-3  # of the largest output, or of 1


@dataclass(frozen=True)
class Export:
    """The result of `export`. It can stand for the file's path."""

    path: str
    inputs: dict[str, str]  # each one's type and shape
    outputs: list[str]
    largest_difference: float  # between ONNX Runtime and PyTorch

    def __fspath__(self) -> str:
        return self.path

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        inputs = " and ".join(f"{name} ({kind})" for name, kind in self.inputs.items())
        return (
            f"Wrote {self.path}: from {inputs} to {', '.join(self.outputs)}.\n"
            f"ONNX Runtime agrees with PyTorch to within {self.largest_difference:.0e}."
        )


class _Portable(nn.Module):
    """The network by its dense path, which is all torch."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network = policy.to_torch()
        self._interface = policy.card.interface

    def forward(self, observations: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        """`rest` holds the action mask and the states, if the policy takes them."""
        if self._interface.action_mask:
            observations = torch.cat([observations.flatten(1), rest[0].to(observations.dtype)], 1)
        inputs, mask = self.network.split_mask(observations)
        trunk = self.network.trunk
        features = trunk.features_from(trunk.maps(inputs)) if isinstance(trunk, SparseTrunk) else trunk(inputs)
        outputs = self.network.outputs(features, rest[-1] if self.network.state_size else None, mask)
        space = self._interface.action_space
        return *outputs[: 3 if self.network.state_size else 2], *(
            [_best_actions(outputs.scores, space)] if space else []
        )


def _best_actions(scores: Tensor, space: ActionSpace) -> Tensor:
    """As the environment takes them."""
    if space.sizes:
        actions = torch.stack([part.argmax(1) for part in scores.split_with_sizes(space.sizes, 1)], 1)
        return (actions + torch.tensor(space.lows).long()).reshape(-1, *space.shape)
    centres, widths, lows, highs = (torch.tensor(each, dtype=torch.float32) for each in space.scaling())
    actions = torch.minimum(torch.maximum(centres + widths * scores[:, : len(centres)], lows), highs)
    return (actions if "float" in space.dtype else actions.round()).reshape(-1, *space.shape)


def _examples(policy: Policy) -> dict[str, np.ndarray]:
    """Real frames for Atari, and noise otherwise: exporting never makes the user's environment."""
    interface = policy.card.interface
    random = np.random.default_rng(0)
    count = max(_BATCHES)
    shape = count, *interface.encoding.shape
    if interface.atari and not interface.wrappers:
        task = Task.find(interface.name, interface.atari)
        observations = task.random_observations(np.random.SeedSequence(0), 10 * count)[9::10].copy()
    elif interface.encoding.is_bytes:
        observations = random.integers(256, size=shape, dtype=np.uint8)
    else:
        observations = random.standard_normal(shape, np.float32)
    states = random.standard_normal((count, policy.network.state_size), np.float32) / 2
    mask = np.arange(count * len(interface.actions)).reshape(count, -1) % 2 == 0
    return {
        "observations": observations,
        **({"action_mask": mask} if interface.action_mask else {}),
        **({"states": states} if states.size else {}),
    }


def _convert(policy: Policy, examples: dict[str, np.ndarray], outputs: list[str]) -> Any:
    arguments = tuple(map(torch.from_numpy, examples.values()))
    batch = torch.export.Dim("batch")
    shapes = [{0: batch}, tuple({0: batch} for _ in arguments[1:])][: 1 + (len(arguments) > 1)]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                _Portable(policy).eval(), arguments, input_names=list(examples), output_names=outputs,
                dynamic_shapes=shapes, opset_version=18, dynamo=True, verbose=False,
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"PyTorch cannot turn this network into ONNX: {str(error.__cause__ or error)[:500]}") from None
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model_proto


def _largest_difference(session: Any, network: Network, examples: dict[str, np.ndarray]) -> float:
    largest = 0.0
    for size in _BATCHES:
        batch = {name: array[:size] for name, array in examples.items()}
        inputs = batch["observations"]
        if "action_mask" in batch:
            inputs = np.hstack([inputs.reshape(size, -1), batch["action_mask"].astype(inputs.dtype)])
        expected = network.predict(inputs, batch.get("states"))[: 3 if network.state_size else 2]
        for theirs, ours in zip(session.run(None, batch), expected, strict=False):
            difference = float(np.abs(theirs - ours).max())
            if not difference <= _TOLERANCE * np.abs(ours[ours > MASKED / 2]).max(initial=1):
                raise TrainingError(f"The ONNX model differs from the policy by {difference:.3g}, and was not written.")
            largest = max(largest, difference)
    return largest


def export(policy: Policy | PathLike, out: PathLike, *, network: Code | None = None) -> Export:
    """Write a policy as an ONNX model, once ONNX Runtime has given the same outputs as PyTorch.

    Args:
        policy: a policy, a policy file or a run folder.
        out: the `.onnx` file.
        network: your own trunk again, if the policy has one.
    """
    onnx, runtime, _ = (require(module, "export", "Exporting") for module in ("onnx", "onnxruntime", "onnxscript"))
    if not isinstance(policy, Policy):
        policy = load_policy(policy, network=network)
    with writing(Path(out), (".onnx",)) as partial:
        examples = _examples(policy)
        outputs = ["scores", "values"] + ["next_states"] * bool(policy.network.state_size)
        outputs += ["actions"] * bool(policy.card.interface.action_space)
        model = _convert(policy, examples, outputs)
        for node in model.graph.node:
            del node.metadata_props[:]  # stack traces, with the paths of this machine
        onnx.helper.set_model_props(model, {"stampede": policy.card.model_dump_json()})
        content = model.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        difference = _largest_difference(session, policy.network, examples)
        partial.write_bytes(content)
    inputs = {
        name: f"{array.dtype} [batch, {', '.join(map(str, array.shape[1:]))}]" for name, array in examples.items()
    }
    return Export(str(out), inputs, outputs, difference)
