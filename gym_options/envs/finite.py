"""Envs that step by sampling their own `FiniteMDP`."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options.envs.base import ViewedEnv
from gym_options.mdp import FiniteMDP, Outcome


def _refuse(*arguments: Any) -> NoReturn:
    raise ValueError("P is a read-only view of the env's `mdp`; assign another FiniteMDP to that")


class _ReadOnlyDict(dict[int, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # A copy can be edited.


class _ReadOnlyList(list[Outcome]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


class FiniteEnv(ViewedEnv):
    """The model of an env, its toy-text tables, and quick draws from it.

    Attributes:
        state: the current state of the model; None before the first reset.
    """

    metadata = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": 8}
    state: int | None = None

    @property
    def mdp(self) -> FiniteMDP:
        """The model. Assign another of the same size, and the env follows that."""
        return self._mdp

    @mdp.setter
    def mdp(self, mdp: FiniteMDP) -> None:
        old = vars(self).get("_mdp", mdp)
        sizes = old.n_states, old.n_actions
        if not isinstance(mdp, FiniteMDP) or (mdp.n_states, mdp.n_actions) != sizes:
            raise ValueError(f"mdp must be a FiniteMDP of the same size as {old}, got {mdp!r}")
        self._mdp = mdp
        self._rows: dict[Any, dict[int, tuple[list[float], list[Outcome]]]] = {}
        self._table: dict[int, dict[int, list[Outcome]]] = {}

    @property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        """Toy-text's table: `P[s][a]` lists (probability, next state, reward, terminated)."""
        if not isinstance(self._table, _ReadOnlyDict):
            mdp, actions = self.mdp, range(self.mdp.n_actions)
            self._table = _ReadOnlyDict(
                (s, _ReadOnlyDict((a, _ReadOnlyList(mdp.outcomes(s, a))) for a in actions))
                for s in range(mdp.n_states)
            )
        return self._table

    @property
    def initial_state_distrib(self) -> NDArray[np.float64]:
        """Toy-text's name for the start distribution."""
        return self.mdp.start

    def _begin(self, state: int | None) -> int:
        """Start an episode in a state, or in one that is drawn from the model."""
        if state is None:
            state = int(self.mdp.start_cumulative.searchsorted(self.np_random.random(), "right"))
        self.state = state
        self._draws: list[float] = []
        self._fresh = True
        return state

    def _move(self, action: Any) -> Outcome:
        """Draw the outcome of an action, and go there."""
        try:
            cumulative, outcomes = self._rows[self.state][action]
        except KeyError, TypeError:
            cumulative, outcomes = self._row(action)
        outcome = outcomes[bisect_right(cumulative, (self._draws or self._refill()).pop())]
        self.state = outcome[1]
        return outcome

    def _row(self, action: Any) -> tuple[list[float], list[Outcome]]:
        """Check an action, and keep the current state's rows as lists, which Python reads fast."""
        if self.state is None:
            raise gym.error.ResetNeeded("call reset before step")
        action = self._checked_action(action)
        rows = self._rows.setdefault(self.state, {})
        if action not in rows:
            first, end = self.mdp.indptr[self.mdp.n_actions * self.state + action :][:2]
            rows[action] = (
                self.mdp.cumulative[first:end].tolist(),
                self.mdp.outcomes(self.state, action),
            )
        return rows[action]

    def _refill(self) -> list[float]:
        self._draws = self.np_random.random(32 if self._fresh else 256).tolist()
        self._fresh = False
        return self._draws


class FixedModelEnv(FiniteEnv):
    """An env whose model never changes, so that what it shows follows from the state alone.

    A subclass sets the model, and writes `observe`, `starts_for`, `scene`, `as_text` and
    `new_viewer`. `FixedModelVector` is its vector form.
    """

    observe: Callable[[Any], Any]
    """From a state, or an array of states, to observations."""

    def starts_for(self, options: dict[str, Any]) -> NDArray[np.int64]:
        """Return the equally likely starts that `reset` allows.

        Args:
            options: those of `reset`.
        """
        raise NotImplementedError

    def scene(self, state: int) -> tuple[Any, Any]:
        """Return the pose and the goals that the viewer draws.

        Args:
            state: a state of the model.
        """
        raise NotImplementedError

    def as_text(self, state: int | None) -> str:
        """Draw a state in characters."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = int(self.np_random.choice(self.starts_for(options))) if options else None
        state = self._begin(chosen)
        if self.option_viewer is not None:
            self.option_viewer.begin(*self.scene(state))
        return self.observe(state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, state, reward, terminated = self._move(action)
        if self.option_viewer is not None:
            pose, goals = self.scene(state)
            self.option_viewer.show_goals(goals)
            self.option_viewer.advance(pose)
        return self.observe(state), reward, terminated, False, {}

    def render(self) -> Any:
        return self.as_text(self.state) if self.render_mode == "ansi" else super().render()
