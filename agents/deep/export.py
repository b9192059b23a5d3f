"""Agents as graphs that run without this library: ONNX, or `torch.export`."""

import copy
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options._files import replacing
from gym_options.agents.deep.actions import Gaussian
from gym_options.agents.deep.algorithm import DeepAlgorithm
from gym_options.agents.deep.heads import of_option
from gym_options.agents.deep.normalization import standardisations
from gym_options.agents.deep.policy import OptionCriticPolicy
from gym_options.agents.deep.spaces import parts_of


class RawPart(nn.Module):
    """Does to a part of a raw observation what the model's vector wrappers did in training."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: DeepAlgorithm, key: str | None) -> None:
        super().__init__()
        space = parts_of(model.observation_space)[key]
        self.transposes = model.transposes_images and is_image_space(space)
        shape = space.shape or ()
        shape = (*shape[1:], shape[0]) if self.transposes else shape
        dtype = np.float32 if space.dtype == np.float64 else space.dtype
        self.example = torch.from_numpy(np.zeros((2, *shape), dtype))
        self.limit: float | None = None
        if (done := standardisations(model.get_vec_normalize_env()).get(key)) is not None:
            if done.mean.shape != shape:
                raise ValueError("export needs VecNormalize to be outside any frame stack")
            self.limit = done.limit
            self.register_buffer("mean", torch.tensor(done.mean, dtype=torch.float32))
            self.register_buffer("deviation", torch.tensor(done.deviation, dtype=torch.float32))

    def forward(self, part: Tensor) -> Tensor:
        if self.limit is not None:
            part = ((part - self.mean) / self.deviation).clamp(-self.limit, self.limit)
        return part.permute(0, 3, 1, 2) if self.transposes else part


class Step(nn.Module):
    """One deterministic step of an agent. Its inputs are the observation's parts, then `state`."""

    state: dict[str, Tensor]
    """An example of each further input."""
    outputs: list[str]

    def __init__(self, model: DeepAlgorithm) -> None:
        super().__init__()
        self.keys = list(parts_of(model.observation_space))
        self.parts = nn.ModuleList(RawPart(model, key) for key in self.keys)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        seen = [prepare(part) for prepare, part in zip(self.parts, inputs, strict=False)]
        observations = seen[0] if self.keys == [None] else dict(zip(self.keys, seen, strict=True))
        return self.act(observations, *inputs[len(seen) :])

    def act(self, observations: Any, *state: Tensor) -> tuple[Tensor, ...]:
        """Return the `outputs`."""
        raise NotImplementedError


class OptionCriticStep(Step):
    """`predict(deterministic=True)` of a deep option-critic."""

    outputs = ["action", "next_option", "next_survival"]
    initiation: Tensor | None
    low: Tensor
    high: Tensor

    def __init__(self, model: DeepAlgorithm, policy: OptionCriticPolicy) -> None:
        super().__init__(model)
        if callable(policy.initiation):
            raise ValueError("export cannot hold a callable initiation; give it as a table [s, o]")
        self.network = policy.snapshot().network.cpu()
        for encoder in self.network.encoder, self.network.option_encoder or self.network.encoder:
            encoder.in_bfloat16 = False
        self.network.epsilon.zero_()
        table, space = policy.initiation, self.network.actions.space
        self.register_buffer("initiation", None if table is None else torch.tensor(table))
        continuous = isinstance(space, spaces.Box)
        self.register_buffer("low", torch.tensor(space.low if continuous else space.start))
        self.register_buffer("high", torch.tensor(space.high) if continuous else None)
        self.state = {"option": torch.zeros(2, dtype=torch.int64), "survival": torch.ones(2)}

    def act(self, observations: Any, *state: Tensor) -> tuple[Tensor, ...]:
        option, survival = state
        n, actions = self.network.n_options, self.network.actions
        allowed = None if self.initiation is None else self.initiation[observations]
        heads = self.network(observations, allowed)
        beta = of_option(heads.beta, option.clamp(max=n - 1)).where(option < n, 1)
        survival = survival * (1 - beta)
        ends = survival <= 0.5
        option = heads.mu_logits.argmax(1).where(ends, option)
        action = actions.mode(heads.policy_of(option)).reshape(-1, *actions.space.shape)
        if isinstance(actions, Gaussian):
            action = action.maximum(self.low.float()).minimum(self.high.float())
            action = action.round().to(self.low.dtype) if actions.whole else action
        else:
            action = action + self.low
        return action, option, torch.ones_like(survival).where(ends, survival)


class ChooserStep(Step):
    """`predict(deterministic=True)` of an agent that chooses among given options."""

    outputs = ["action"]

    def __init__(self, model: DeepAlgorithm, scores: nn.Module, scale: nn.Module) -> None:
        super().__init__(model)
        # Only a hook leads from the scores to their scale, and `cpu` follows no hook.
        self.scores, self.scale = (x.cpu().eval() for x in copy.deepcopy((scores, scale)))
        n_options = spaces.flatdim(model.action_space)
        self.state = {"action_masks": torch.ones((2, n_options), dtype=torch.bool)}

    def act(self, observations: Any, *state: Tensor) -> tuple[Tensor, ...]:
        return (self.scores(observations).where(state[0], -math.inf).argmax(1),)


def write(step: Step, path: str | Path) -> None:
    """Write a step's graph, for batches of any size, in the format of the path's suffix."""
    suffix = check.choice("the suffix of path", Path(path).suffix.lower(), [".onnx", ".pt2"])
    names = [*(key or "observation" for key in step.keys), *step.state]
    if len({*names, *step.outputs}) < len(names) + len(step.outputs):
        raise ValueError(f"a key of the observation is one of {[*step.state, *step.outputs]}")
    examples = (*(part.example for part in step.parts), *step.state.values())
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in examples),)
    program = torch.export.export(step.eval(), examples, dynamic_shapes=shapes)
    for node in program.graph.nodes:  # They name the folders of the code that was traced.
        node.meta.pop("stack_trace", None)
    with replacing(path) as scratch:
        if suffix == ".pt2":
            torch.export.save(program, scratch)
            return
        try:
            import onnxscript  # noqa: F401
        except ImportError:
            raise ValueError("an .onnx file needs this package's export extra") from None
        torch.onnx.export(
            program, f=scratch, input_names=names, output_names=step.outputs,
            external_data=False, verbose=False,
        )  # fmt: skip
