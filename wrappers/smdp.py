"""Options as the actions of a semi-Markov decision process."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.execution import (
    Executor,
    Initiations,
    OptionSource,
    options_for,
    per_option,
    renormalised,
)
from gym_options.options import EXECUTIONS, Option
from gym_options.wrappers.preferences import Preferred


class Transition(NamedTuple):
    """One step of the wrapped env."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool


class SMDPSpec(NamedTuple):
    """What an agent needs to know of the wrapper, even from another process."""

    gamma: float
    initiations: Initiations
    observation_space: gym.Space[Any]
    names: tuple[str, ...] = ()


class SMDPWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """One step runs one option, until it or the episode ends. The reward is the discounted sum.

    `info` is that of the last primitive step, with "option", "duration" (k), "discount" (γ^k),
    "undiscounted_reward" and "action_mask" (int8). `action_masks()` gives the mask as bools.

    Args:
        env: the env whose actions the options take.
        options: a sequence of `Option`, or a function that builds one from `env`. Options that read
            the env need the function, so that each copy of the env gets its own.
        gamma: the discount of a primitive step.
        execution: "call_and_return"; "polling", which ends every option after one step; or
            "interruption", which also ends an option where `q` puts it below the best that can
            start, or with `mu`, below their mean under it.
        q, mu: tables `[s, o]`, or callables of the observation.
        record_transitions: list each primitive `Transition` in `info["transitions"]`.
        max_duration: an option that runs longer raises an error.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.options import Option
        >>> east = Option(lambda state: 3, max_steps=4)
        >>> env = SMDPWrapper(gym.make("GridWorld-v0", layout="S.....G"), [east], gamma=0.5)
        >>> state, info = env.reset()
        >>> state, reward, terminated, truncated, info = env.step(0)
        >>> state, info["duration"], info["discount"]
        (4, 4, 0.0625)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        options: OptionSource,
        gamma: float = 0.99,
        execution: str = "call_and_return",
        q: Any = None,
        mu: Any = None,
        record_transitions: bool = False,
        max_duration: int = 100_000,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "env", "__class__")}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        super().__init__(env)
        self.gamma = check.number("gamma", gamma, 0, 1)
        self.execution = check.choice("execution", execution, EXECUTIONS)
        if (execution == "interruption") != (q is not None):
            raise ValueError("q, the option values, and execution='interruption' go together")
        if mu is not None and q is None:
            raise ValueError("mu has no effect without execution='interruption'")
        options = options_for(options, env)
        self._executor = Executor(options, env.observation_space, env.action_space)
        self.options, n = self._executor.options, len(self._executor.options)
        self._q = None if q is None else per_option("q", q, env.observation_space, n)
        self._mu = None if mu is None else per_option("mu", mu, env.observation_space, n)
        self.record_transitions = record_transitions
        self.max_duration = check.integer("max_duration", max_duration)
        self._nested = env.has_wrapper_attr("smdp")
        if self._nested:
            check.choice(
                "gamma, over another SMDPWrapper,", gamma, [env.get_wrapper_attr("smdp").gamma]
            )
        names = tuple(option.name for option in self.options)
        self.smdp = SMDPSpec(self.gamma, self._executor.initiations, env.observation_space, names)
        self.action_space = gym.spaces.Discrete(n)
        self._base = env.unwrapped
        self._watching = record_transitions or self._nested or execution != "call_and_return"
        self._mask: NDArray[np.int8] | None = None
        self._startable: dict[int, Option] = {}
        self._observation: Any = None

    def action_masks(self) -> NDArray[np.bool_]:
        """Say which options can start now.

        Returns:
            A bool for each option.
        """
        if self._mask is None:
            raise gym.error.ResetNeeded("call reset first")
        return self._mask.astype(bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._executor.seed(seed)
        mask = self._mask
        if not self._startable or mask is None:
            self._mask = mask = self.smdp.initiations(self._observation)
            self._startable = {} if self.smdp.initiations.tests else dict(enumerate(self.options))
        return self._observation, {**info, "action_mask": mask.copy()}

    def _checked(self, action: Any) -> int:
        if isinstance(action, Preferred):
            action = action.best_of(self.action_masks())
        index = check.integer("action", np.asarray(action)[()], 0, len(self.options) - 1)
        if not self.action_masks()[index]:
            raise ValueError(
                f"{self.options[index].label(index)} cannot start at the observation "
                f"{self._observation!r}; choose among action_masks()"
            )
        return index

    def _interrupts(self, index: int, observation: Any) -> bool:
        if self._q is None:
            return self.execution == "polling"
        q, mask = self._q(observation), self.smdp.initiations(observation, required=False)
        if not mask.any():
            return False
        v = (
            q[mask > 0].max()
            if self._mu is None
            else q @ renormalised(self._mu(observation), mask, observation)
        )
        return bool(q[index] < v - 1e-9 * abs(v))

    def _too_long(self, option: Option, index: int) -> ValueError:
        return ValueError(
            f"{option.label(index)} has not ended after max_duration={self.max_duration} steps; "
            "give it max_steps, or the env a time limit"
        )

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            option = self._startable[action]
        except KeyError, TypeError:
            option = self.options[action := self._checked(action)]
        if (viewer := getattr(self._base, "option_viewer", None)) is not None:
            viewer.show_option(action, True, option.name)
        env: Any = self.env
        gamma, watching, seen = self.gamma, self._watching, [self._observation]
        total = undiscounted = 0.0
        discount, duration = 1.0, 0
        transitions: Any = [] if watching else None
        for primitive in self._executor.actions(option, action, seen, self.max_duration + 1):
            observation, reward, terminated, truncated, info = env.step(primitive)
            seen[0] = observation
            total += discount * reward
            undiscounted += reward
            duration += 1
            discount *= gamma
            if watching:
                if self._nested:
                    undiscounted += info["undiscounted_reward"] - reward
                    duration += info["duration"] - 1
                    discount = gamma**duration
                    if duration > self.max_duration and not (terminated or truncated):
                        raise self._too_long(option, action)
                if self.record_transitions:
                    outcome = float(reward), observation, terminated, truncated
                    transitions.append(Transition(self._observation, primitive, *outcome))
                    self._observation = observation
                if not terminated and self._interrupts(action, observation):
                    break
            if terminated or truncated:
                break
        else:
            if duration > self.max_duration:
                raise self._too_long(option, action)
        self._observation, mask = observation, self._mask
        if not self._startable or mask is None:
            # A learner bootstraps from a truncated state, but it may be one that no option leaves.
            self._mask = mask = self.smdp.initiations(observation, not (terminated or truncated))
        info = info.copy()
        info["option"], info["duration"], info["discount"] = int(action), duration, discount
        info["undiscounted_reward"], info["action_mask"] = undiscounted, mask.copy()
        if self.record_transitions:
            info["transitions"] = transitions
        return observation, float(total), terminated, truncated, info
