"""Gradient steps on a loss: eager, or compiled whole by `torch.compile`."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors
from torch.optim.adam import adam

type Terms = dict[str, Tensor]


class AdamState(NamedTuple):
    """The state of a plain `torch.optim.Adam`, as lists in the order of the parameters.

    Stepping these directly saves the optimiser's bookkeeping, a fifth of a small update's time.
    """

    means: list[Tensor]
    squares: list[Tensor]
    steps: list[Tensor]
    settings: dict[str, Any]

    @classmethod
    def of(cls, optimizer: Any, parameters: list[Tensor]) -> AdamState | None:
        """Return the state, or None if anything but Adam's own fused step might be called for."""
        group, *more_groups = optimizer.param_groups
        hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        if type(optimizer) is not torch.optim.Adam or more_groups or hooked:
            return None
        if "step" in vars(optimizer) or group["amsgrad"] or group["decoupled_weight_decay"]:
            return None
        if not group["fused"]:
            return None
        states = [optimizer.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = parameter.new_zeros(())
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        settings = {key: group[key] for key in ("eps", "weight_decay", "maximize", "amsgrad")}
        return cls(
            means=[state["exp_avg"] for state in states],
            squares=[state["exp_avg_sq"] for state in states],
            steps=[state["step"] for state in states],
            settings=settings | {"beta1": group["betas"][0], "beta2": group["betas"][1]},
        )


class Updater:
    """Sums a loss's terms, clips the gradient and steps the optimiser, all on the device.

    A step whose gradient is not finite leaves the parameters as they are, and shows in `read`.

    Args:
        loss: returns the terms for a batch.
        optimizer: steps every parameter that it holds and that requires a gradient.
    """

    def __init__(self, loss: Callable[[Any], Terms], optimizer: torch.optim.Optimizer) -> None:
        self.loss, self.optimizer = loss, optimizer
        self._pending: dict[tuple[str, ...], list[Tensor]] = {}
        self._sums: dict[str, list[float]] = {}

    @contextlib.contextmanager
    def steps(self, *, max_grad_norm: float, alike: bool = False) -> Iterator[None]:
        """Take up the settings as they are now, for some calls of `step`.

        Args:
            max_grad_norm: the gradient is clipped to this norm.
            alike: whether all those batches have the same shapes.
        """
        groups = self.optimizer.param_groups
        self.parameters = [p for group in groups for p in group["params"] if p.requires_grad]
        self.adam = AdamState.of(self.optimizer, self.parameters)
        # As tensors, these can change without a new compilation.
        numbers = self.parameters[0].new_tensor([groups[0]["lr"], max_grad_norm, 1])
        self.rate, self.max_grad_norm, self.one = (number.clone() for number in numbers)
        with torch.enable_grad():
            yield

    def step(self, batch: Any) -> None:
        """Take one step."""
        for parameter in self.parameters:
            parameter.grad = None
        terms = self.loss(batch)
        values = _stacked(terms)
        values.backward(self.one.expand_as(values))
        self._apply(tuple(terms), values.detach())

    @torch.no_grad()
    def _apply(self, names: tuple[str, ...], values: Tensor) -> None:
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = torch.linalg.vector_norm(_flatten_dense_tensors(gradients), keepdim=True)
        excess = (norm / self.max_grad_norm).maximum(self.one)
        broken = (norm - norm).nan_to_num(nan=1)
        if self.adam is not None and len(gradients) == len(self.parameters):
            means, squares, steps, settings = self.adam
            torch._foreach_add_(steps, [self.one] * len(steps))
            torch._fused_adam_(
                self.parameters, gradients, means, squares, [], steps,
                lr=self.optimizer.param_groups[0]["lr"], grad_scale=excess, found_inf=broken,
                **settings,
            )  # fmt: skip
        else:
            before = [parameter.clone() for parameter in self.parameters]
            for gradient in gradients:
                gradient.div_(excess).nan_to_num_(0, 0, 0)
            self.optimizer.step()
            for parameter, old in zip(self.parameters, before, strict=True):
                parameter.lerp_(old, broken)
        self._pending.setdefault(names, []).append(torch.cat([values, norm]))

    def read(self) -> list[str]:
        """Fetch the steps' figures from the device; return the names of any that are not finite."""
        broken: list[str] = []
        for names, rows in self._pending.items():
            *terms, norm = (torch.stack(rows).sum(0) if len(rows) > 1 else rows[0]).tolist()
            sums = dict(zip(names, terms, strict=True), loss=sum(terms), grad_norm=norm)
            broken += [name for name in (*names, "grad_norm") if not math.isfinite(sums[name])]
            for name, value in sums.items():
                total = self._sums.setdefault(name, [0.0, 0])
                total[0] += value
                total[1] += len(rows)
        self._pending.clear()
        return broken

    def means(self) -> dict[str, float]:
        """Return the mean of each term, of their sum and of the norm since the last call."""
        sums, self._sums = self._sums, {}
        return {name: total / steps for name, (total, steps) in sums.items()}


class CompiledUpdater(Updater):
    """Compiles the network, the terms, their gradient, its clipping and Adam as one graph.

    Any other optimiser takes its own step after the graph.
    """

    def __init__(self, loss: Callable[[Any], Terms], optimizer: torch.optim.Optimizer) -> None:
        super().__init__(loss, optimizer)
        on_cpu = optimizer.param_groups[0]["params"][0].is_cpu
        self._gradients_graph = _compiled(CompiledUpdater._gradients, on_cpu=on_cpu)
        self._adam_graph = _compiled(CompiledUpdater._adam_step, on_cpu=on_cpu)

    @contextlib.contextmanager
    def steps(self, *, max_grad_norm: float, alike: bool = False) -> Iterator[None]:
        with (
            super().steps(max_grad_norm=max_grad_norm),
            torch._dynamo.config.patch(trace_autograd_ops=True),
            contextlib.ExitStack() as self._context,
        ):
            self._trust_after_a_step = alike
            yield

    def _gradients(self, batch: Any) -> tuple[tuple[str, ...], Tensor, Any]:
        terms = self.loss(batch)
        values = _stacked(terms)
        gradients = torch.autograd.grad(values.sum(), self.parameters, materialize_grads=True)
        return tuple(terms), values.detach(), gradients

    def _adam_step(self, batch: Any) -> tuple[tuple[str, ...], Tensor]:
        assert self.adam is not None
        names, values, gradients = self._gradients(batch)
        with torch.no_grad():
            norm = torch.nn.utils.get_total_norm(gradients, foreach=False)
            finite, share = norm.isfinite(), (self.max_grad_norm / norm).clamp(max=1)
            clipped = [(gradient * share).where(finite, 0) for gradient in gradients]
            means, squares, steps, settings = self.adam
            adam(
                self.parameters, clipped, means, squares, [], steps,
                lr=self.rate * finite, foreach=False, capturable=True, **settings,
            )  # fmt: skip
        return names, torch.cat([values, norm.unsqueeze(0)])

    def step(self, batch: Any) -> None:
        if self.adam is not None:
            names, figures = self._adam_graph(self, batch)
            self._pending.setdefault(names, []).append(figures)
        else:
            names, values, gradients = self._gradients_graph(self, batch)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient.contiguous()
            self._apply(names, values)
        if self._trust_after_a_step:  # Checking that the graph still fits takes a fifth of a step.
            self._trust_after_a_step = False
            self._context.enter_context(torch.compiler.set_stance(skip_guard_eval_unsafe=True))


def _stacked(terms: Terms) -> Tensor:
    if not isinstance(terms, dict):
        raise ValueError(f"loss_terms must return a dict of tensors by name, got {terms!r}")
    for name, term in terms.items():
        if not isinstance(term, Tensor) or term.dim():
            raise ValueError(
                f"the loss term {name!r} must be a tensor of one number, such as a mean; "
                f"got {tuple(term.shape) if isinstance(term, Tensor) else term!r}"
            )
    return torch.stack(list(terms.values()))


_copies = itertools.count()


def _compiled(function: Any, *, on_cpu: bool) -> Any:
    """Compile a copy of a function, since torch allows each function only a few graphs."""
    name = f"{function.__name__}_{next(_copies)}"
    own = type(function)(function.__code__.replace(co_name=name), function.__globals__, name)
    options = {"cpp_wrapper": on_cpu, "size_asserts": False}
    return torch.compile(own, options=options)  # type: ignore[arg-type]
