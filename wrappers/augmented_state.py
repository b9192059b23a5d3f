"""Options as an ordinary MDP in which the agent makes every choice (thesis 3.7.1)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_options import _checks as check
from gym_options._running import show_option

MAX_OPTIONS = 4096


def with_option_space(space: spaces.Space[Any], n: int) -> spaces.Dict:
    """Add the key "option" to a space. Dicts stay flat, as SB3 needs."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
    if "option" in parts:
        raise ValueError("env's observation space already has the key 'option'")
    return spaces.Dict({**parts, "option": spaces.Discrete(n)})


def with_option(observation: Any, option: int) -> dict[str, Any]:
    """Add the key "option" to an observation."""
    if isinstance(observation, dict):
        return {**observation, "option": option}
    return {"observation": observation, "option": option}


class AugmentedStateWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """The agent sees (observation, last option) and picks (terminate, option, action).

    Observations are a Dict of "observation" (or the env's own keys) and "option", which is
    `n_options` at the start of an episode. Actions are `MultiDiscrete([2, n_options, n_actions])`,
    or for a Box env a Box of the same three parts end to end, with the first two rounded.

    The chosen option counts only on terminating or at the start. Each termination takes
    `deliberation_cost` off that step's reward. `info` has "option" and "switched".

    Args:
        env: one with Discrete or Box actions.
        n_options: how many options the agent may tell apart.
        deliberation_cost: the cost of ending an option, in reward units.
    """

    def __init__(
        self, env: gym.Env[Any, Any], n_options: int, deliberation_cost: float = 0.0
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, n_options=n_options, deliberation_cost=deliberation_cost
        )
        super().__init__(env)
        self.n_options = self.option = n = check.integer("n_options", n_options, 1, MAX_OPTIONS)
        self.deliberation_cost = check.number("deliberation_cost", deliberation_cost, 0)
        self.observation_space = with_option_space(env.observation_space, n + 1)
        actions = env.action_space
        if isinstance(actions, spaces.Box):
            low, high = (
                np.append([0, 0], actions.low),
                np.append([1, max(n - 1, 0.4)], actions.high),
            )
            self.action_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        else:
            n_actions = check.discrete("action", actions, "; Box is allowed too").n
            self.action_space = spaces.MultiDiscrete([2, n, n_actions])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.option = self.n_options
        return with_option(observation, self.option), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"action must be (terminate, option, action), got {action!r}")
        terminate = check.integer("the action's terminate flag", np.rint(action[0]), 0, 1)
        chosen = check.integer("the action's option", np.rint(action[1]), 0, self.n_options - 1)
        space: Any = self.env.action_space
        if isinstance(space, spaces.Box):
            primitive = np.asarray(action[2:], dtype=space.dtype).reshape(space.shape)
        else:
            primitive = space.start + check.integer("action", action[2], 0, space.n - 1)
        first = self.option == self.n_options
        switched = first or bool(terminate)
        if switched:
            self.option = chosen
        show_option(self.env, self.option, switched)
        observation, reward, terminated, truncated, info = self.env.step(primitive)
        reward = float(reward) - self.deliberation_cost * (switched and not first)
        info = {**info, "option": self.option, "switched": switched}
        return with_option(observation, self.option), reward, terminated, truncated, info
