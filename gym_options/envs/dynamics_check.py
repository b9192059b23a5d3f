"""Comparing an env's compiled dynamics with stepping it."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._jit import uncompiled
from gym_options._sampling import new_stream
from gym_options._states import States
from gym_options.envs.dynamics import required_dynamics, time_limit
from gym_options.envs.observing import reader_of

SIGMAS = 6.0
"""A difference counts if it is this many standard errors, which chance almost never gives."""
LONGEST_EPISODE = 500
FEWEST_EPISODES = 30


class _Outcome(NamedTuple):
    observation: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


type Episode = list[tuple[Any, _Outcome]]
"""Each cause, which is None for the start and otherwise (observation, action), with its outcome."""


def check_dynamics(env: gym.Env[Any, Any] | str, steps: int = 20_000, seed: int = 0) -> None:
    """Raise a `ValueError` that shows where an env's dynamics differ from stepping it.

    Both take the same random actions. Their random numbers differ, so outcomes are compared by
    their frequencies, unless both prove deterministic. The dynamics run as Python, so an error in
    them shows its line. What random actions do not reach is not checked.

    Args:
        env: an env with registered dynamics, or its id. A copy of it is stepped.
        steps: about how many steps each side takes.
        seed: of the actions, and of both sides' random numbers.
    """
    env = gym.make(env) if isinstance(env, str) else env
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be an instance of an env, or an id; got {env!r}")
    dynamics, base = required_dynamics(env), copy.deepcopy(env.unwrapped)
    space, actions = base.observation_space, check.discrete("action", base.action_space)
    rng, (read, layout) = np.random.default_rng(seed), reader_of(space)
    world, stream = dynamics.world(base, 2), new_stream(rng)
    idle = world.state[0].copy()  # Only the second copy is stepped.
    base.reset(seed=int(rng.integers(2**31)))
    states = None if isinstance(space, gym.spaces.Box) else States(space)

    def key(observation: Any) -> Any:
        """Return an observation's numbers, rounded to single precision."""
        if states is None:
            return tuple(map(_rounded, np.ravel(observation)))
        return tuple(map(int, states.columns(observation)))

    def observed() -> Any:
        seen = read(layout, dynamics.observe(world, 1))
        return key(seen if states is None else states.observation(seen))

    def stepped(action: int | None) -> _Outcome:
        if action is None:
            return _Outcome(key(base.reset()[0]))
        observation, reward, terminated, truncated, _ = base.step(action)
        return _Outcome(key(observation), _rounded(reward), bool(terminated), bool(truncated))

    def simulated(action: int | None) -> _Outcome:
        if action is None:
            dynamics.begin(world, 1, stream)
        result = (0.0, False) if action is None else dynamics.move(world, 1, action, stream)
        if np.shape(result) != (2,):
            raise ValueError(f"move must return (reward, terminated), got {result!r}")
        if world.state[0].tobytes() != idle.tobytes():
            raise ValueError("the dynamics changed world.state[0] for copy 1; use world.state[i]")
        reward, terminated = result
        return _Outcome(observed(), _rounded(reward), bool(terminated))

    theirs: list[Episode] = []
    ours: list[Episode] = []
    left, length = check.integer("steps", steps), min(time_limit(env), LONGEST_EPISODE)
    with uncompiled():
        while left > 0:
            plan = (actions.start + rng.integers(actions.n, size=length)).tolist()
            theirs.append(list(_episode(stepped, plan)))
            ours.append(list(_episode(simulated, plan)))
            left -= len(theirs[-1])
    _compare_outcomes(_counts(theirs), _counts(ours))
    _compare_means(theirs, ours)


def _rounded(number: Any) -> float:
    return float(f"{np.float32(number):.6g}")


def _episode(step: Callable[[Any], _Outcome], plan: list[int]) -> Iterator[tuple[Any, _Outcome]]:
    yield None, (outcome := step(None))
    for action in plan:
        yield (outcome.observation, action), (outcome := step(action))
        if outcome.terminated or outcome.truncated:
            return


def _counts(episodes: list[Episode]) -> dict[Any, Counter[_Outcome]]:
    counts: dict[Any, Counter[_Outcome]] = defaultdict(Counter)
    for episode in episodes:
        for cause, outcome in episode:
            counts[cause][outcome] += 1
    return counts


def _compare_outcomes(
    theirs: dict[Any, Counter[_Outcome]], ours: dict[Any, Counter[_Outcome]]
) -> None:
    deterministic = all(len(x) == 1 for side in (theirs, ours) for c, x in side.items() if c)
    for cause in (cause for cause in theirs if cause in ours):
        n, m = theirs[cause].total(), ours[cause].total()
        for outcome in theirs[cause] + ours[cause]:
            a, b = theirs[cause][outcome], ours[cause][outcome]
            pooled = (a + b) / (n + m)
            error = math.sqrt(pooled * (1 - pooled) * (1 / n + 1 / m))
            beyond_chance = abs(a / n - b / m) > SIGMAS * error + 1 / n + 1 / m
            if beyond_chance or (deterministic and cause and a != n):
                where = f"action {cause[1]} at the observation {cause[0]}" if cause else "reset"
                raise ValueError(
                    f"the dynamics differ from the env: {where} gave {outcome._asdict()} "
                    f"{a} times in {n} by stepping, and {b} times in {m} by the dynamics, "
                    f"which most often gave {ours[cause].most_common(1)[0][0]._asdict()}"
                )


def _summaries(episodes: list[Episode], rewards: list[float]) -> dict[str, list[float]]:
    """Return some measures, each with a value for every episode that has one."""
    found: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        seen = np.array([outcome.observation for _, outcome in episode], dtype=float)
        paid = [outcome.reward for _, outcome in episode[1:]]
        actions, changes = np.array([cause[1] for cause, _ in episode[1:]]), np.diff(seen, axis=0)
        measures = {"length": len(paid), "return": sum(paid)}
        measures |= {f"chance of a reward of {x:g}": x in paid for x in rewards}
        entries = {"first value": seen[0], "mean": seen.mean(axis=0)}
        for action in np.unique(actions):
            caused = changes[actions == action]
            entries[f"change under action {action}"] = caused.mean(axis=0)
            entries[f"size of change under action {action}"] = abs(caused).mean(axis=0)
        for name, values in entries.items():
            measures |= {f"{name} of entry {k}": value for k, value in enumerate(values)}
        for name, value in measures.items():
            found[name].append(value)
    return found


def _compare_means(theirs: list[Episode], ours: list[Episode]) -> None:
    """Where observations never repeat, whole episodes can still be compared."""
    paid = Counter(outcome.reward for episode in theirs + ours for _, outcome in episode[1:])
    stepped, simulated = (
        _summaries(x, [r for r, _ in paid.most_common(20)]) for x in (theirs, ours)
    )
    for name in stepped:
        a, b = np.array(stepped[name], float), np.array(simulated[name], float)
        if min(len(a), len(b)) >= FEWEST_EPISODES:
            error = math.sqrt(a.var() / len(a) + b.var() / len(b))
            rounding = 1e-4 * (1 + abs(a.mean()))
            if abs(a.mean() - b.mean()) > SIGMAS * error + rounding:
                raise ValueError(
                    f"the dynamics differ from the env: an episode's {name} averages "
                    f"{a.mean():.6g} by stepping, and {b.mean():.6g} by the dynamics"
                )
