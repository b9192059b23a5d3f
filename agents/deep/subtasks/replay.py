"""A replay buffer that keeps what the subtasks say of each step, and gives runs of steps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from gym_options.agents.deep.batches import each, take, to_tensor
from gym_options.agents.deep.replay import OptionReplayBuffer
from gym_options.agents.deep.returns import Steps
from gym_options.agents.deep.subtasks.calls import Status, SubtaskCalls

RARE = 200
"""A kind of success is replayed more than its share until it has happened this often."""
RUNS_FOR_EACH_KIND = 4


class Runs(NamedTuple):
    """Runs of consecutive steps, side by side like the envs of a rollout.

    Attributes:
        states: the state that each step `t` began in, and then those that are only arrived in.
        steps: the steps; actions count from 0, and each is its own option.
        real: `[t]`, 0 where a next-step vector env only restarted, and otherwise 1.
        later_row: `[t]`, the row of a random later state of the same run and episode.
        status: that of the given subtasks in each of the states.
        subtask_rewards: `[t, o]`, those of the given subtasks.
        terminated: `[t]`, whether the episode ended there, other than by a time limit.
    """

    states: Any
    steps: Steps
    real: Tensor
    later_row: Tensor
    status: Status
    subtask_rewards: Tensor
    terminated: Tensor


class SubtaskReplayBuffer(OptionReplayBuffer):
    """Asks the given subtasks about each step once, as it is added.

    Args:
        calls: the given subtasks.

    Attributes:
        began, arrived: the subtasks' `Status` before and after each step, as arrays `[row, e, o]`.
        subtask_rewards: `[row, e, o]`.
    """

    def __init__(self, *arguments: Any, calls: SubtaskCalls, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.calls, shape = calls, (self.buffer_size, self.n_envs, len(calls))
        self.began, self.arrived = (Status(*np.zeros((2, *shape), dtype=bool)) for _ in range(2))
        self.subtask_rewards = np.zeros(shape, dtype=np.float32)
        self._first_successes: dict[int, list[tuple[int, int]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the callables out. `refill` asks those of the agent that loads the steps."""
        return {name: value for name, value in vars(self).items() if name != "calls"}

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        row = self.pos
        super().add(obs, next_obs, action, reward, done, infos)
        self._label(row)

    def refill(self, other: ReplayBuffer) -> None:
        super().refill(other)
        self._first_successes = {}
        real, self.real = self.real, np.zeros_like(self.real)
        for row in range(self.size()):
            self.real[row] = real[row]
            self._label(row)

    def _label(self, row: int) -> None:
        real = self.real[row]
        successes = (self.rewards[row] > 0)[:, None]
        if len(self.calls) and real.any():
            began, arrived = take(self.observations, row), take(self.next_observations, row)
            if not real.all():
                began, arrived = take(began, real), take(arrived, real)
            real[:], envs = False, real.copy()  # A step on which a callable fails stays unused.
            for kept, observations in (self.began, began), (self.arrived, arrived):
                kept.done[row, envs], kept.can_start[row, envs] = self.calls.status(observations)
            self.subtask_rewards[row, envs] = self.calls.rewards(
                began=began,
                actions=self.actions[row, envs, 0],
                arrived=arrived,
                done=self.arrived.done[row, envs],
            )
            real[:] = envs
            successes = np.hstack([successes, self.achieved(row)])
        for e, kind in zip(*successes.nonzero(), strict=True):
            if len(places := self._first_successes.setdefault(kind, [])) < RARE:
                places.append((row, e))

    def achieved(self, row: int) -> NDArray[np.bool_]:
        """Return `[e, o]`, whether each env's step made each given subtask done."""
        return np.asarray(self.arrived.done[row] & ~self.began.done[row] & self.real[row, :, None])

    def _first_steps(self, n: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the rows and envs where `n` runs begin. A few lead up to rare successes."""
        rows, envs = self.rng.integers([[self.size()], [self.n_envs]], size=(2, n))
        rare = [places for places in self._first_successes.values() if len(places) < RARE]
        draws = self.rng.random((min(RUNS_FOR_EACH_KIND * len(rare), n // 4), 3)).tolist()
        for k, (kind, place, earlier) in enumerate(draws):
            places = rare[int(kind * len(rare))]
            row, envs[k] = places[int(place * len(places))]
            rows[k] = row + 1 - self.n_steps - k % 2 * int(earlier * 2 * self.n_steps)
        return rows, envs

    def sample_runs(self, n: int, normalizer: VecNormalize | None) -> Runs:
        """Return `n` runs of `n_steps` steps. One that meets an episode's end goes on past it."""
        first, envs = self._first_steps(n)
        rows = ((first + np.arange(self.n_steps)[:, None]) % self.size()).ravel()
        at = rows, np.tile(envs, self.n_steps)
        real, size = self.real[at], len(rows)
        last = self.cut[at] | ~real | (rows == (self.pos - 1) % self.buffer_size)
        last[:-n] |= ~real[n:]
        last[-n:] = True
        ends = rows[last], at[1][last]
        next_row = np.arange(n, size + n)
        next_row[last] = size + np.arange(len(ends[0]))

        t = np.arange(self.n_steps)[:, None]
        final = np.minimum.accumulate(np.where(last.reshape(-1, n), t, size)[::-1])[::-1]
        later_step = (self.rng.integers(t, final + 1) * n + np.arange(n)).ravel()

        def of_states(began: NDArray[Any], arrived: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([began[at], arrived[ends]])

        def tensor(array: NDArray[Any]) -> Tensor:
            return to_tensor(array, self.device)

        states = each(of_states, self.observations, self.next_observations)
        terminated = self.dones[at] > self.timeouts[at]
        action = tensor(self.actions[at][:, 0] - self.action_space.start)  # type: ignore[attr-defined]
        return Runs(
            states=each(tensor, self._normalize_obs(states, normalizer)),
            steps=Steps(
                action=action.long(),
                last_option=action,
                option=action,
                switched=tensor(np.ones(size, dtype=bool)),
                reward=tensor(self._normalize_reward(self.rewards[at], normalizer)),
                next_row=tensor(next_row),
                discount=tensor(self.gamma * ~terminated),
                goes_on=tensor(~last),
                n_envs=n,
            ),
            real=tensor(real.astype(np.float32)),
            later_row=tensor(np.where(real, next_row[later_step], np.arange(size))),
            status=Status(*map(tensor, map(of_states, self.began, self.arrived, strict=True))),
            subtask_rewards=tensor(self.subtask_rewards[at]),
            terminated=tensor(terminated),
        )


class DictSubtaskReplayBuffer(SubtaskReplayBuffer, DictReplayBuffer):  # type: ignore[misc]
    """The same for Dict observations."""
