"""The tabular and linear rows of "options-pay": subtasks, models, many options and covering."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import agents, discovery, plots
from gym_options.envs.generators import rooms
from gym_options.envs.layout import MAPS
from gym_options.experiments.errands import fewest_steps
from gym_options.experiments.papers import pay_trials, time_scales
from gym_options.experiments.papers.study import Study, median_and_range
from gym_options.experiments.results import SweepResult
from gym_options.options import Subtask, primitive_options

BUDGET, ROUTE_BUDGET, POINTS = 500_000, 1_500_000, 50
NEAR, WINDOW = 1.25, 10
"""A route is solved once this many episodes in a row average this much of the fewest steps."""
OURS = "OptionDyna"


def _flat(kind: str, rate: float, trace: float, epsilon: float, gamma: float, start: float) -> Any:
    settings = {"learning_rate": rate, "trace_decay": trace, "epsilon": epsilon, "gamma": gamma}
    return {"kind": kind, "optimistic": False, "initial_value": start, **settings}


# The flat settings are the best of 200 random ones for each task, on the maps 100 to 104.
ON_ROUTES = {
    OURS: {"kind": OURS, "option_inputs": ["position"], "with_options": True},
    "flat Dyna": {"kind": OURS, "tries": 1},
    "flat Dyna, sharing moves": {"kind": OURS, "option_inputs": ["position"], "tries": 1},
    "Sarsa(λ)": _flat("Sarsa", rate=0.6, trace=0.9, epsilon=0, gamma=0.8, start=0.03),
    "Sarsa(λ), ε 0.02": _flat("Sarsa", rate=0.6, trace=0.8, epsilon=0.02, gamma=0.98, start=0.03),
    "Q(λ)": _flat("QLearning", rate=0.8, trace=0.7, epsilon=0, gamma=0.9, start=0.3),
}
_DYNAS = {OURS: {"kind": OURS, "with_options": True}, "flat Dyna": {"kind": OURS}}
IN_ROOMS = {
    0.2: _DYNAS
    | {
        "Sarsa(λ)": _flat("Sarsa", rate=0.3, trace=0.8, epsilon=0.02, gamma=0.9, start=1e-6),
        "Q(λ)": _flat("QLearning", rate=0.8, trace=0.5, epsilon=0.02, gamma=0.9, start=1e-6),
    },
    0.1: _DYNAS
    | {
        "Sarsa(λ)": _flat("Sarsa", rate=0.6, trace=0.8, epsilon=0, gamma=0.95, start=0.03),
        "Q(λ)": _flat("QLearning", rate=0.6, trace=0.7, epsilon=0.02, gamma=0.9, start=1e-3),
    },
}
"""The agents for each probability of slipping."""
WITH_FEATURES = {
    "intra-option": {"n_options": 200, "intra_option": True},
    "TDC": {},
    "TDC, ε 0.005": {"epsilon": 0.005},
}
WALKS = "covering_options", "random walk", "least tried actions"


def _scaled(steps: int) -> int:
    return math.ceil(pay_trials.SHARE_OF_STEPS * steps)


class Route(NamedTuple):
    """Errands along a route, and the least mean number of steps that it takes."""

    env: gym.Env[Any, Any]
    fewest_steps: float


def routes(seed: int) -> tuple[Route, Route]:
    """Draw nine rooms of 7 x 7, a landmark in eight of them, and two routes of six."""
    rng = np.random.default_rng(seed)
    corners = 1 + 8 * np.column_stack(np.divmod(rng.permutation(9)[:8], 3))
    landmarks = (corners + rng.integers(7, size=corners.shape)).tolist()

    def route() -> Route:
        stops = rng.permutation(8)[:6].tolist()
        world: dict[str, Any] = {
            "layout": rooms(3, 7, seed),
            "landmarks": landmarks,
            "route": stops,
        }
        return Route(gym.make("Errands-v0", **world), fewest_steps(**world))

    return route(), route()


def _going_to(place: int) -> Subtask:
    return Subtask(lambda seen: seen["position"] == place)


def _agent(env: Any, seed: int, kind: str, with_options: bool = False, **settings: Any) -> Any:
    if kind != OURS:
        return getattr(agents, kind)(env, seed=seed, **settings)
    options: Any = primitive_options(env)
    if with_options and env.spec.id == "Errands-v0":
        options = [_going_to(place) for place in env.unwrapped.landmark_positions]
    elif with_options:
        options = discovery.hallway_options(env)
    return agents.OptionDyna(env, options, seed=seed, **settings)


def steps_to_solve(agent: Any, route: Route, budget: int) -> float:
    """Learn until a route is solved; return the steps up to the end of those episodes, or inf."""
    while agent.num_timesteps < budget:
        more = min(max(agent.num_timesteps // 10, 500), budget - agent.num_timesteps)
        ends = np.append(0, agent.learn(more, reset_num_timesteps=False).episode_lengths.cumsum())
        solved = ends[WINDOW:] - ends[:-WINDOW] <= WINDOW * NEAR * route.fewest_steps
        if solved.any():
            return float(ends[WINDOW + solved.argmax()])
    return math.inf


class _Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Notes after how many steps every state has been seen."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.unseen, self.steps = set(range(env.observation_space.n)), 0  # type: ignore[attr-defined]

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self.steps += bool(self.unseen)
        self.unseen.discard(outcome[0])
        return outcome


class Trial:
    """What `sweep` makes and trains. The seed also draws the map, so the env given is ignored."""

    def __init__(self, env: Any, seed: int, task: str, world: Any, agent: Any) -> None:
        self.seed, self.task, self.world, self.agent = seed, task, world, agent

    def train(self) -> dict[str, Any]:
        """Return the series of the run."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "never achieved")  # As none is, in the first steps.
            return dict(getattr(self, f"_{self.task}")())

    def _routes(self) -> dict[str, Any]:
        (first, second), budget = routes(self.seed), _scaled(ROUTE_BUDGET)
        agent = _agent(first.env, self.seed, **self.agent)
        steps = steps_to_solve(agent, first, budget)
        keeps = "option_inputs" in self.agent
        moved = agent.transfer(second.env) if keeps else _agent(second.env, self.seed, **self.agent)
        return {"first": [steps], "second": [steps_to_solve(moved, second, budget)]}

    def _rooms(self) -> dict[str, Any]:
        settings = {"layout": rooms(6, 7, self.seed), "slip": "other", "slip_prob": self.world}
        agent = _agent(gym.make("GridWorld-v0", **settings), self.seed, **self.agent)
        return {"goals": time_scales.goals_by_step(agent, _scaled(BUDGET), POINTS)}

    def _features(self) -> dict[str, Any]:
        agent = time_scales.make_agent(gym.make(self.world), self.seed, **self.agent)
        return {"goals": time_scales.goals_by_step(agent, _scaled(BUDGET), POINTS)}

    def _covering(self) -> dict[str, Any]:
        layout = (MAPS / "four_rooms.txt").read_text().replace(" ", "S", 1)
        settings = {"layout": layout, "goal": [], "max_episode_steps": self.world}
        env, budget = _Watched(gym.make("FourRooms-v0", **settings)), _scaled(BUDGET)
        if self.agent == "covering_options":
            discovery.covering_options(env, 4, steps=budget, seed=self.seed)
        else:
            rng, tries = np.random.default_rng(self.seed), np.zeros((len(env.unseen), 4))
            state = env.reset(seed=self.seed)[0]
            while env.unseen and env.steps < budget:
                action = (tries[state] + rng.random(4)).argmin()
                tries[state, action] += self.agent == "least tried actions"
                state, _, _, truncated, _ = env.step(action)
                state = env.reset()[0] if truncated else state
        return {"steps": [math.inf if env.unseen else env.steps]}


def _last(result: SweepResult, series: str) -> dict[str, NDArray[np.float64]]:
    """Return each agent's final figure in each run."""
    return {name: np.array([x[-1] for x in result.series(name, series)]) for name in result.runs}


def _row(work: str, figures: dict[str, Any], flat: list[str], factor: float) -> list[str]:
    """The first agent is to have `factor` times the median of the best of the `flat` ones.

    With a factor below a half, the figures are steps, and fewer are better.
    """
    (_, ours), *others = figures.items()
    medians, fewer = [np.median(figures[name]) for name in flat], factor < 0.5
    bound = factor * (min(medians) if fewer else max(medians))
    met = (ours <= bound) & (ours < math.inf) if fewer else ours >= bound
    return [
        work,
        f"{factor:g} of the best flat agent's: {bound:,.0f}",
        median_and_range(ours),
        f"{np.count_nonzero(met)} of {len(met)}",
        "; ".join(f"{name} {median_and_range(values)}" for name, values in others),
    ]


def _rows(results: dict[tuple[str, Any], SweepResult]) -> Iterator[list[str]]:
    for (task, world), result in results.items():
        flat = [name for name in result.runs if name.startswith(("Sarsa", "Q", "TDC", "random"))]
        if task == "routes":
            yield _row("OptionDyna: steps to solve a route", _last(result, "first"), flat, 1 / 10)
            yield _row("then another route", _last(result, "second"), flat, 1 / 50)
        elif task == "rooms":
            work = f"OptionDyna: goals in 36 rooms, slip {world}"
            yield _row(work, _last(result, "goals"), flat, 2)
        elif task == "features":
            yield _row(f"intra-option SMDPTDC: goals in {world}", _last(result, "goals"), flat, 0.9)
        else:
            work = f"covering_options: steps to see four rooms, in episodes of {world}"
            yield _row(work, _last(result, "steps"), flat, 1 / 10)


def _draw(study: Study, results: dict[tuple[str, Any], SweepResult]) -> None:
    axes = study.figure([["first", "second", "rooms"]], (14, 3.8), name="subtasks")
    for series, title in ("first", "a route of six"), ("second", "then another route"):
        steps, ax = _last(results["routes", None], series), axes[series]
        for row, values in enumerate(steps.values()):
            ax.plot(values, np.full(len(values), row), "o", alpha=0.6)
        ax.set_yticks(range(len(steps)), list(steps) if series == "first" else [""] * len(steps))
        ax.set(title=title, xlabel="steps to solve, in each run", xlim=(1e3, 2e6), xscale="log")
        ax.set_ylim(len(steps) - 0.5, -0.5)
        ax.spines[["top", "right"]].set_visible(False)
    curves, unit = results["rooms", 0.2].curves("goals"), BUDGET // POINTS
    plots.learning_curves(curves, axes["rooms"], unit=unit).set(
        title="36 rooms", xlabel="step", ylabel="goals reached"
    )


def run(study: Study) -> list[list[str]]:
    """Run the trials into a study that has begun, draw `subtasks.png`, and return the rows."""
    trials: dict[tuple[str, Any], dict[str, Any]] = {("routes", None): ON_ROUTES}
    trials |= {("rooms", slip): named for slip, named in IN_ROOMS.items()}
    trials |= {("features", x): WITH_FEATURES for x in ("HallwayGrid-v0", "ColoredRooms-v0")}
    trials |= {("covering", limit): {name: name for name in WALKS} for limit in (100, 1000)}
    results = {
        (task, world): study.sweep(
            f"subtasks/{task} {world or ''}".strip(),
            dict.fromkeys(named, Trial),
            "GridWorld-v0",
            settings={x: {"task": task, "world": world, "agent": named[x]} for x in named},
            train=Trial.train,
        )
        for (task, world), named in trials.items()
    }
    _draw(study, results)
    return list(_rows(results))
