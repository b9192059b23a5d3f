"""Which envs are known to equal compiled dynamics."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from gym_options._env_code import defined_in, departure_from_model, wrappers_of
from gym_options.envs import finite_dynamics
from gym_options.mdp import FiniteMDP

ADDED_BY_MAKE = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
TOY_TEXT = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
}


class World:
    """An env's compiled dynamics: their `arrays`, their `kernels` and the time `limit`."""

    def __init__(self, env: Any, limit: int, dynamics: Any, arrays: Any) -> None:
        self.env, self.limit, self.arrays = env, limit, arrays
        self.kernels = {"begin": dynamics.begin, "move": dynamics.move, "observe": dynamics.observe}

    def refresh(self) -> bool:
        """Follow a change of the env; return whether there was one."""
        return False

    def report(self) -> None:
        """Tell the env what has happened in its name."""

    def observation(self) -> Any:
        """Return the env's observation of the current state."""
        return self.arrays.state[0].copy()

    def progress(self) -> dict[str, Any]:
        """Return what tells this world from others, and its progress, as JSON."""
        return {"world": repr(self.env.spec.kwargs if self.env.spec else None)}

    def resume(self, state: Any, progress: dict[str, Any]) -> bool:
        """Go to a saved state, if it is one of this world; return whether it is."""
        fits = state is not None and progress == self.progress()
        fits = fits and self.env.observation_space.contains(
            np.array(state, self.arrays.state.dtype)[0]
        )
        if fits:
            self.arrays.state[:] = state
        return fits


class _Grid(World):
    def __init__(self, env: Any, limit: int) -> None:
        super().__init__(env, limit, finite_dynamics, finite_dynamics.grid_world(env)[0])
        self._mdp, self._reported = env.mdp, 0
        if env.obs_type == "coords":
            self.kernels["observe"] = finite_dynamics.observe_cell

    def refresh(self) -> bool:
        if self.env.mdp is self._mdp:
            return False
        self.arrays, self._mdp, self._reported = (
            finite_dynamics.grid_world(self.env)[0],
            self.env.mdp,
            0,
        )
        return True

    def report(self) -> None:
        self.env.count_episodes(int(self.arrays.episodes[0]) - self._reported)
        self._mdp, self._reported = self.env.mdp, int(self.arrays.episodes[0])

    def observation(self) -> Any:
        return self.env.observe(int(self.arrays.state[0]))

    def progress(self) -> dict[str, Any]:
        return {**self.env.progress(), "goals": list(self.env.goal_states)}

    def resume(self, state: Any, progress: dict[str, Any]) -> bool:
        self.env.resume(progress)
        self._mdp = None
        self.refresh()
        same = all(progress.get(key) == self.progress()[key] for key in ("grid", "goals"))
        if same and state is not None:
            self.arrays.state[:] = np.clip(state, 0, self.env.mdp.n_states - 1)
        return same and state is not None


def compiled_world(env: gym.Env[Any, Any]) -> World | None:
    """Return an env's compiled dynamics, or None unless they are known to equal stepping it."""
    wrappers = list(wrappers_of(env))
    base: Any = env.unwrapped
    # Any other wrapper, and a window, may need to see the steps.
    watched = base.render_mode == "human" or any(type(w) not in ADDED_BY_MAKE for w in wrappers)
    if watched or departure_from_model(env):
        return None
    limits = [w._max_episode_steps for w in wrappers if isinstance(w, TimeLimit)]
    limit, kind = min(limits, default=2**62), defined_in(base, "step")
    if kind != defined_in(base, "reset"):
        return None
    if kind == "gym_options.envs.grid.GridWorld" == defined_in(base, "observe"):
        states = (
            base.mdp.n_states
            == len(base.layout.cells)
            == getattr(base.observation_space, "n", base.mdp.n_states)
        )
        whole = states and base.mdp.n_actions == base.action_space.n and base.obs_type != "pixels"
        return _Grid(base, limit) if whole else None
    if kind == "gym_options.envs.robot.ColoredRooms":
        from gym_options.envs import robot_dynamics

        return World(base, limit, robot_dynamics, base.new_world())
    if kind in TOY_TEXT:
        return World(
            base, limit, finite_dynamics, finite_dynamics.finite_world([FiniteMDP.from_env(base)])
        )
    return None
