"""Options: as callables of the observation, and as tables over a finite world."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._markov import MarkovOptions, columns_of, side_by_side
from gym_options._option import NotTabularError, Option, RandomPolicy, Tables, as_list
from gym_options._subtask import Subtask
from gym_options._tabular import (
    SparseOptions,
    TabularOptions,
    _Column,  # noqa: F401  Saved models name it here.
    from_local,
    resized,
)
from gym_options._tabulation import Tabulator, World, sizes_of

__all__ = [
    "MarkovOptions",
    "NotTabularError",
    "Option",
    "RandomPolicy",
    "SparseOptions",
    "Subtask",
    "Tables",
    "TabularOptions",
    "as_list",
    "known_tables",
    "primitive_options",
    "random_options",
    "tabulate",
]

EXECUTIONS = ("call_and_return", "polling", "interruption")
TIME_SCALES = (1.0, 1 / 2, 1 / 4, 1 / 8, 1 / 16)


class Models(NamedTuple):
    """The discounted `reward` until stopping, and the discounted `transition` to where that is."""

    reward: NDArray[np.float64]
    transition: Any


def primitive_options(env: World) -> TabularOptions:
    """Make a one-step option of each action.

    Args:
        env: an env with Discrete actions, or a `FiniteMDP`.

    Returns:
        The options, which can start anywhere.

    Example:
        >>> import gymnasium as gym
        >>> primitive_options(gym.make("FourRooms-v0")).names
        ['action 0', 'action 1', 'action 2', 'action 3']
    """
    n, sizes = sizes_of(env)
    names = [f"action {a + sizes.get('first_action', 0)}" for a in range(n)]
    return TabularOptions(np.eye(n)[None], np.ones((1, n)), None, names, **sizes)


def random_options(
    env: World,
    n_policies: int = 40,
    terminations: Sequence[float] = TIME_SCALES,
    seed: int | None = 0,
    bias: tuple[float, float] = (0.5, 1.0),
) -> TabularOptions:
    """Make the random options of Kumar and Precup (2017), which ignore the state.

    Each policy favours one action, drawn uniformly, and takes the others evenly.

    Args:
        env: an env with Discrete actions, or a `FiniteMDP`.
        n_policies: how many policies to draw.
        terminations: constant probabilities of ending. Each policy is paired with each.
        seed: of the draws.
        bias: the range from which the favoured action's probability is drawn.

    Returns:
        `n_policies * len(terminations)` options.

    Example:
        >>> import gymnasium as gym
        >>> random_options(gym.make("FourRooms-v0"))
        TabularOptions(200 options, 104 states)
    """
    n_actions, sizes = sizes_of(env)
    n = check.integer("n_policies", n_policies, 1, 10**6)
    betas = check.array("terminations", terminations, (None,), 0, 1)
    low, high = check.array("bias", bias, (2,), 0, 1)
    rng = np.random.default_rng(seed)
    favourite, p = rng.integers(n_actions, size=n), rng.uniform(low, high, n)
    policy = np.repeat(((1 - p) / max(n_actions - 1, 1))[:, None], n_actions, axis=1)
    policy[np.arange(n), favourite] = p if n_actions > 1 else 1
    names = [f"random {i}, beta {beta:g}" for i in range(n) for beta in betas]
    policy = np.repeat(policy, len(betas), axis=0)
    return TabularOptions(policy[None], np.tile(betas, n)[None], None, names, **sizes)


def tabulate(options: Sequence[Option], env: World) -> TabularOptions:
    """Turn Markov options into tables, by evaluating them in every state.

    By calling this you vouch that the callables depend on the observation alone. They are refused
    only where they are seen not to: where an answer changes from call to call, or with the env's
    current state.

    Args:
        options: a policy must be deterministic or a `RandomPolicy`. Where an option can neither
            start nor continue, its policy is not called and its row is uniform.
        env: a grid, an env with Discrete spaces, or a `FiniteMDP`.

    Returns:
        A copy of the options as they are now.
    """
    return _tabulated(options, Tabulator(env, vouched=True))


def known_tables(
    options: Sequence[Option], env: World, observe: Callable[[int], Any] | None = None
) -> TabularOptions:
    """Like `tabulate`, for code that needs tables of options for which nobody has vouched.

    Args:
        options: `MarkovOptions`, options picked from them, or callables whose code reads nothing
            but the observation and plain data. Any others raise a `NotTabularError`.
        env: a grid, an env with Discrete spaces, or a `FiniteMDP`.
        observe: what the options see in each state, if that is not what the env observes.

    Returns:
        A copy of the options as they are now.
    """
    return _tabulated(options, Tabulator(env, vouched=False, observe=observe))


def _tabulated(options: Sequence[Option], world: Tabulator) -> TabularOptions:
    def tables_of(source: MarkovOptions) -> Tables:
        if not isinstance(source, TabularOptions):
            return world.in_chunks(source.tables_at, len(source))
        source.check_fits(world.n_states, world.n_actions)
        return source.tables

    if isinstance(options, TabularOptions):
        options.check_fits(world.n_states, world.n_actions)
        return resized(options, world.sizes)

    options = as_list(options)
    if any(x.origin and isinstance(x.origin[0], SparseOptions) for x in options):
        singles = (_tabulated(_alone(option), world) for option in options)
        return from_local([x.local(0) for x in singles], [x.name for x in options], **world.sizes)
    check.fits_in_memory("the table of options", world.n_states, len(options), world.n_actions)
    columns = columns_of(options, tables_of)
    tables = side_by_side([columns.get(o) or world.column(x, o) for o, x in enumerate(options)])
    return TabularOptions(*tables, [option.name for option in options], **world.sizes)


def _alone(option: Option) -> Sequence[Option]:
    """Return one option in a sequence, which is a slice of its tables if it has any."""
    source, index = option.origin or (None, 0)
    return source[index : index + 1] if isinstance(source, TabularOptions) else [option]
