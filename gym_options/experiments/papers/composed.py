"""Planning on option models that are composed from a learned model of the actions.

Kumar and Precup's first section proposes many such models for an agent with little time to plan.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options.envs.robot import ColoredRooms
from gym_options.envs.robot_dynamics import TURN
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions, primitive_options, random_options
from gym_options.planning.counted import Step, counted_mdp
from gym_options.planning.intra_option import PairSweeps

SWEEPS = 1, 2, 4, 8, 16, 64
MOST_OPTION_SWEEPS = 8
STEPS_PER_PAIR, WALK = 20, 10
"""The model is learned from this many steps for each state and action, in walks of this length."""
HEADINGS = 12


class ComposedPlanner:
    """Learns a model from random walks, plans for some sweeps, and counts the goals of each plan.

    The robot's state is its cell and its heading.
    """

    def __init__(self, env: gym.Env[Any, Any], seed: int, with_options: bool, steps: int) -> None:
        self.env, self.steps, self.rng = env, steps, np.random.default_rng(seed)
        self.options = primitive_options(env)
        if with_options:
            self.options += random_options(env, seed=seed)
        self.sweeps = [n for n in SWEEPS if n <= MOST_OPTION_SWEEPS or not with_options]
        self.base = cast(Any, env.unwrapped)
        self.floor = self.base.plan if isinstance(env.unwrapped, ColoredRooms) else None
        self.n_states = HEADINGS * self.floor.goal.size if self.floor else self.base.mdp.n_states
        env.reset(seed=seed)

    def _state(self, observation: Any) -> int:
        if self.floor is None:
            return int(observation)
        x, y, heading = observation[:3].tolist()
        return int((int(x) * self.floor.height + int(y)) * HEADINGS + round(heading / TURN))

    def _random_starts(self, n: int) -> list[Any]:
        if self.floor is None:
            cells = self.base.layout.cells.tolist()
            free = [cell for s, cell in enumerate(cells) if not self.base.mdp.is_final(s)]
            return self.rng.choice(free, n).tolist()
        corners = self.rng.choice(np.argwhere(~self.floor.goal), n)
        places = corners + self.rng.uniform(0.01, 0.99, corners.shape)
        return np.column_stack([places, self.rng.uniform(0, 2 * np.pi, n)]).tolist()

    def _learned_model(self) -> tuple[FiniteMDP, float]:
        """Return the model, and the value of the worst reward for ever."""
        counts: Counter[Step] = Counter()
        n_actions = self.options.n_actions
        for start in self._random_starts(STEPS_PER_PAIR * self.n_states * n_actions // WALK):
            state = self._state(self.env.reset(options={"start": start})[0])
            for action in self.rng.integers(n_actions, size=WALK).tolist():
                observation, reward, terminated, *_ = self.env.step(action)
                step = state, action, (state := self._state(observation)), float(reward), terminated
                counts[step] += 1
                if terminated:
                    break
        worst = min(0.0, *(step[3] for step in counts)) / (1 - 0.99)
        return counted_mdp(counts, self.n_states, n_actions, untried_reward=worst), worst

    def _plans(self) -> Iterator[NDArray[np.float64]]:
        """Yield Q after each number of `sweeps` of whole options, from the worst values."""
        mdp, worst = self._learned_model()
        options = TabularOptions(*self.options.tables, n_states=self.n_states)
        solver = PairSweeps(mdp, options, mdp.gamma, mdp.expected_reward, 0.0)
        solver.u[:] = solver.v[:] = worst
        anywhere = np.ones(solver.q.shape)
        for sweep in range(1, self.sweeps[-1] + 1):
            solver.settle(anywhere, tol=0.1)
            solver.hold(solver.q.max(axis=1))
            if sweep in self.sweeps:
                yield solver.q

    def _goals(self, q: NDArray[np.float64]) -> int:
        """Run the best options by call-and-return. Among equals, choose at random."""
        best = q >= q.max(axis=1, keepdims=True) - 1e-9
        sums, beta = self.options.policy[0].cumsum(axis=1), self.options.termination[0]
        observation, option, goals = self.env.reset()[0], None, 0
        for choosing, acting, ending in self.rng.random((self.steps, 3)).tolist():
            if option is None:
                (equals,) = best[self._state(observation)].nonzero()
                option = equals[int(choosing * len(equals))]
            action = int(sums[option, :-1].searchsorted(acting, side="right"))
            observation, _, terminated, truncated, _ = self.env.step(action)
            goals += terminated
            if terminated or truncated:
                observation, option = self.env.reset()[0], None
            elif ending < beta[option]:
                option = None
        return goals

    def train(self) -> dict[str, Any]:
        """Return the goals in `steps` after each number of `sweeps`."""
        return {"goals": [self._goals(q) for q in self._plans()]}
