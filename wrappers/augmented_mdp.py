"""Terminations and the policy over options as part of the transition (thesis 3.3)."""

from typing import Any

import gymnasium as gym

from gym_options._running import show_option
from gym_options.execution import Executor, OptionSource, options_for, per_option, renormalised
from gym_options.wrappers.augmented_state import with_option, with_option_space


class AugmentedMDPWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """The agent sees (observation, running option) and picks the primitive action.

    After each step the option ends with its own probability or at its `max_steps`, and `mu`, a
    table `[s, o]` or a callable of the observation, draws the next among those that can start.
    The options' policies are not used. Observations are a Dict of "observation" (or the env's own
    keys) and "option". `info` has "option" and "switched" for the step just taken.

    Args:
        env: any env.
        options: a sequence of `Option`, or a function that builds one from `env`.
        mu: the policy over options.
    """

    def __init__(self, env: gym.Env[Any, Any], options: OptionSource, mu: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, _disable_deepcopy=True, options=options, mu=mu
        )
        super().__init__(env)
        options = options_for(options, env)
        self._executor = Executor(options, env.observation_space, env.action_space)
        self.options = self._executor.options
        self._mu = per_option("mu", mu, env.observation_space, len(self.options))
        self.observation_space = with_option_space(env.observation_space, len(self.options))
        self.option, self._steps = 0, 0

    def _choose(self, observation: Any) -> None:
        mu = renormalised(
            self._mu(observation), self._executor.initiations(observation), observation
        )
        self.option, self._steps = self._executor.random.choices(range(len(mu)), mu.tolist())[0], 0
        if (on_start := self.options[self.option].on_start) is not None:
            on_start(observation)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._executor.seed(seed)
        self._choose(observation)
        return with_option(observation, self.option), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        index, option, switched = self.option, self.options[self.option], self._steps == 0
        show_option(self.env, index, switched, option.name)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        ended = not terminated and (
            self._steps == option.max_steps
            or self._executor.ends(option, index, option.termination(observation))
        )
        # A learner bootstraps from a truncated state, but it may be one that no option leaves.
        if ended and (not truncated or self._executor.initiations(observation, False).any()):
            self._choose(observation)
        info = {**info, "option": index, "switched": switched}
        return with_option(observation, self.option), reward, terminated, truncated, info
