"""The steps that a `CallAndReturn` agent takes between two updates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_options.agents.deep.batches import each, stack

TERMINAL = -1
"""The `next_row` of a step that ended its episode with no value to follow."""


class Rollout:
    """Arrays `[t, e]` over the steps and the envs. Callbacks see it as `rollout_buffer`.

    Attributes:
        observations: what each step began from, and in a last row what the last arrived in.
        actions: `[t, e, :]`, counted from 0; Box actions are not clipped.
        rewards: a callback may change them, until `on_rollout_end` returns. A replay buffer takes
            each one when `on_step` returns, or under a `VecNormalize` as the env paid it.
        last_options: the option that arrived; `n_options` at the start of an episode.
        options: the option that chose the action.
        switched: whether that option was chosen anew.
        real: False where a next-step vector env only restarted. Nothing is learned from those.
        next_row: where the state arrived in is in `states()`, or `TERMINAL`.
    """

    def __init__(self, n_steps: int, first: Any, n_envs: int, n_options: int) -> None:
        shape = n_steps, n_envs
        self.n_steps, self.n_envs, self.n_options = n_steps, n_envs, n_options
        self.observations = each(lambda x: np.empty((n_steps + 1, *x.shape), x.dtype), first)
        self.actions: NDArray[Any] = np.empty(0)
        self.rewards = np.empty(shape, dtype=np.float32)
        self.last_options, self.options = np.empty((2, *shape), dtype=np.int64)
        self.switched, self.real = np.ones((2, *shape), dtype=bool)
        self.next_row = np.arange(n_envs, (n_steps + 1) * n_envs).reshape(shape)
        self._cut_off: list[Any] = []
        self.arrive(0, first)

    @property
    def episode_starts(self) -> NDArray[np.bool_]:
        """Whether each step is the first of its episode."""
        return np.asarray(self.last_options == self.n_options)

    def arrive(self, t: int, observations: Any) -> None:
        """Keep a copy of the observations from which step `t` begins."""
        if isinstance(observations, dict):
            for key, part in observations.items():
                self.observations[key][t] = part
        else:
            self.observations[t] = observations

    def act(self, t: int, actions: NDArray[Any]) -> None:
        """Keep the actions of step `t`."""
        if t == 0:
            self.actions = np.empty((self.n_steps, *actions.shape), dtype=actions.dtype)
        self.actions[t] = actions

    def end_episode(self, t: int, e: int, info: dict[str, Any]) -> None:
        """Mark the end of an episode. After a time limit, its last state is bootstrapped from."""
        if info.get("TimeLimit.truncated") and info.get("terminal_observation") is not None:
            self.next_row[t, e] = (self.n_steps + 1) * self.n_envs + len(self._cut_off)
            self._cut_off.append(each(np.array, info["terminal_observation"]))
        else:
            self.next_row[t, e] = TERMINAL

    def states(self) -> Any:
        """Return the observations as one batch, followed by those at which a time limit struck."""
        rows = each(lambda x: x.reshape(-1, *x.shape[2:]), self.observations)
        if not self._cut_off:
            return rows
        return each(
            lambda x, last: np.concatenate([x, last.astype(x.dtype).reshape(-1, *x.shape[1:])]),
            rows,
            stack(self._cut_off),
        )
