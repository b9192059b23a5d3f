"""True returns and primitive steps: the one account behind scores, episodes and sweeps.

Both are counted at the *task*, which is the env under all wrappers. So nothing that a wrapper does
to rewards (scaling, clipping, shaping, discounting, a deliberation cost) or to time (options, frame
skips) shows in them. An episode lasts from the outermost `reset` to the outermost end.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from gym_options._env_code import autoreset_mode
from gym_options.experiments.layers import beside_each_copy, has_copies, intercepted, layers
from gym_options.wrappers import AugmentedMDPWrapper, AugmentedStateWrapper, SMDPWrapper

OPTION_WRAPPERS = SMDPWrapper, AugmentedStateWrapper, AugmentedMDPWrapper
NO_OPTION = -1


class AsTask(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Makes the wrappers inside it part of the task: returns and steps are then counted here.

    Args:
        env: an env whose wrappers define the problem, such as one that rewards reaching a goal.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"env must be one Gymnasium env, got {type(env).__name__}; for a vector env, put "
                "the task's wrappers and AsTask around each copy"
            )
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)


def down_to_task(env: gym.Env[Any, Any]) -> list[Any]:
    """Return the layers of a single env, from the outermost to its task."""
    stack = layers(env)
    end = next((i for i, layer in enumerate(stack) if isinstance(layer, AsTask)), len(stack))
    return stack[: end + 1]


def option_wrapper(env: gym.Env[Any, Any]) -> Any:
    """Return the outermost wrapper that runs options, or None."""
    return next((x for x in down_to_task(env) if isinstance(x, OPTION_WRAPPERS)), None)


class Steps(NamedTuple):
    """Primitive steps, one entry each. Those of one copy of the env are in order."""

    copy: NDArray[np.int64]
    reward: NDArray[np.float64]
    option: NDArray[np.int64]
    switched: NDArray[np.bool_]
    """Whether the option was chosen anew."""

    def where(self, kept: NDArray[np.bool_]) -> Steps:
        """Return some of the steps."""
        return Steps._make(column[kept] for column in self)

    @staticmethod
    def joined(parts: list[Steps]) -> Steps:
        """Return the steps of all parts, end to end."""
        return Steps(*map(np.concatenate, zip(without_options([], []), *parts, strict=True)))


def without_options(copy: Any, reward: Any) -> Steps:
    """Return steps that no option took."""
    return Steps(
        copy=np.array(copy, np.int64),
        reward=np.array(reward, np.float64),
        option=np.full(len(copy), NO_OPTION),
        switched=np.zeros(len(copy), bool),
    )


class _Meter:
    """Notes the primitive steps of one single env."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._steps: list[tuple[float, int, bool]] = []
        self._life_lost = False
        self._options = option_wrapper(env)
        # SB3's EpisodicLifeEnv reports an end at each lost life, but the game goes on.
        self._lives = next((x for x in down_to_task(env) if "was_real_done" in vars(x)), None)
        self._hooks = hooks = contextlib.ExitStack()
        hooks.enter_context(intercepted(down_to_task(env)[-1], "step", self._task_step))
        hooks.enter_context(intercepted(env, "reset", self._outer_reset))
        if self._options is not None:
            hooks.enter_context(intercepted(self._options, "step", self._option_step))
        if self._lives is not None:
            hooks.enter_context(intercepted(env, "step", self._outer_step))

    def _task_step(self, step: Callable[..., Any], action: Any) -> Any:
        outcome = step(action)
        self._steps.append((float(outcome[1]), NO_OPTION, False))
        return outcome

    def _option_step(self, step: Callable[..., Any], action: Any) -> Any:
        first = len(self._steps)
        outcome = step(action)
        option = outcome[4]["option"]
        switched = isinstance(self._options, SMDPWrapper) or outcome[4]["switched"]
        for i in range(first, len(self._steps)):
            self._steps[i] = self._steps[i][0], option, switched and i == first
        return outcome

    def _outer_step(self, step: Callable[..., Any], action: Any) -> Any:
        _, _, terminated, truncated, _ = outcome = step(action)
        self._life_lost = (terminated or truncated) and not self._lives.was_real_done  # type: ignore[union-attr]
        return outcome

    def _outer_reset(self, reset: Callable[..., Any], **settings: Any) -> Any:
        """Steps that a wrapper takes to set an episode up are not part of it."""
        if self._life_lost:
            return reset(**settings)
        if self._lives is not None:
            self._lives.was_real_done = True
        first = len(self._steps)
        outcome = reset(**settings)
        del self._steps[first:]
        return outcome

    def count(self) -> int:
        """Return how many steps `take` would hand over."""
        return len(self._steps)

    def take(self) -> tuple[list[tuple[float, int, bool]], bool]:
        """Hand over the steps since the last call, and whether the last one only lost a life."""
        steps, self._steps = self._steps, []
        return steps, self._life_lost

    def close(self) -> None:
        self._hooks.close()


def _read_copies(ask: Callable[[str], Any]) -> tuple[Steps, Any]:
    taken, life_lost = zip(*ask("take"), strict=True)
    entries = itertools.chain.from_iterable(itertools.chain(*taken))
    table = np.fromiter(entries, np.float64).reshape(-1, 3)
    steps = Steps(
        copy=np.arange(len(taken)).repeat([len(steps) for steps in taken]),
        reward=table[:, 0],
        option=table[:, 1].astype(np.int64),
        switched=table[:, 2] > 0,
    )
    return steps, np.array(life_lost)


class _NativeMeter:
    """Notes the primitive steps of a vector env that has no single envs inside."""

    def __init__(self, task: Any, hooks: contextlib.ExitStack) -> None:
        self._steps: list[Steps] = []
        self._count = 0
        self._idle = np.zeros(task.num_envs, bool)
        """The copies whose next step only resets them."""
        is_gymnasium = isinstance(task, VectorEnv)
        self._idles = is_gymnasium and autoreset_mode(task) is AutoresetMode.NEXT_STEP
        hooks.enter_context(intercepted(task, "step" if is_gymnasium else "step_wait", self._step))
        hooks.enter_context(intercepted(task, "reset", self._reset))

    def _step(self, step: Callable[..., Any], *actions: Any) -> Any:
        outcome, moved = step(*actions), np.flatnonzero(~self._idle)
        self._steps.append(without_options(moved, np.asarray(outcome[1])[moved]))
        self._count += len(moved)
        if self._idles:
            self._idle = np.logical_or(outcome[2], outcome[3])
        return outcome

    def _reset(self, reset: Callable[..., Any], **settings: Any) -> Any:
        self._idle[(settings.get("options") or {}).get("reset_mask", slice(None))] = False
        return reset(**settings)

    def count(self) -> int:
        return self._count

    def read(self) -> tuple[Steps, Any]:
        steps, self._steps, self._count = self._steps, [], 0
        return steps[0] if len(steps) == 1 else Steps.joined(steps), np.False_


class Ledger:
    """The true return and the primitive steps, so far, of the episode in each copy of an env.

    Attributes:
        pending: returns how many steps the next `update` will find, in all copies.
        total: the steps of all episodes that `update` has found.
    """

    def __init__(
        self, n_envs: int, read: Callable[[], tuple[Steps, Any]], pending: Callable[[], int]
    ) -> None:
        self._read, self.pending, self.total = read, pending, 0
        self.returns, self.lengths = np.zeros(n_envs), np.zeros(n_envs, np.int64)

    def update(
        self, done: NDArray[np.bool_], max_steps: int | None = None
    ) -> tuple[Steps, NDArray[np.bool_]]:
        """Enter the steps since the last call. It must be called whenever a copy is done.

        Args:
            done: which copies have just reported an end.
            max_steps: an episode's steps past this many are left out, and it then has no end.

        Returns:
            The steps entered, and the copies whose episodes are over.
        """
        steps, life_lost = self._read()
        self.total += len(steps.copy)
        n, over = len(self.lengths), done & ~life_lost
        taken = np.bincount(steps.copy, minlength=n)
        if max_steps is not None and (late := self.lengths + taken > max_steps).any():
            kept = np.ones(len(steps.copy), bool)
            for i in np.flatnonzero(late):
                taken[i] = max_steps - self.lengths[i]
                kept[np.flatnonzero(steps.copy == i)[taken[i] :]] = False
            steps, over = steps.where(kept), over & ~late
        self.lengths += taken
        self.returns += np.bincount(steps.copy, steps.reward, n)
        if 0 in self.lengths[over].tolist():
            raise ValueError(
                "an episode ended without a step of the env under the wrappers; if they make up "
                "the task, put gym_options.experiments.AsTask around them"
            )
        return steps, over

    def clear(self, copies: Any = slice(None)) -> None:
        """Start new episodes, by default in all copies."""
        self.returns[copies] = self.lengths[copies] = 0


@contextlib.contextmanager
def ledger_of(env: Any) -> Iterator[Ledger]:
    """Keep the account of a single env, a Gymnasium vector env or an SB3 `VecEnv`."""
    n_envs = 1 if isinstance(env, gym.Env) else env.num_envs
    with contextlib.ExitStack() as hooks:
        if has_copies(env):
            ask = hooks.enter_context(beside_each_copy(env, _Meter))
            yield Ledger(n_envs, lambda: _read_copies(ask), lambda: sum(ask("count")))
        else:
            meter = _NativeMeter(layers(env)[-1], hooks)
            yield Ledger(n_envs, meter.read, meter.count)
