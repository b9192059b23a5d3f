"""The experiments that need no sampling: matrix splittings, and planning with hallway options."""

import functools
import time

import numpy as np
from scipy.sparse import vstack

from gym_options import planning, plots
from gym_options._palette import PALETTE
from gym_options.discovery import hallway_options
from gym_options.experiments.papers.study import Study, Table
from gym_options.mdp import FiniteMDP
from gym_options.options import TabularOptions, primitive_options

TOL = 1e-8


def splittings(study: Study) -> Table:
    """Table 4.1, for the uniform policy. The time is the best of `runs`, set-up included."""
    env = study.env("FourRooms-v0")
    mdp, in_room = FiniteMDP.from_env(env), 1 - hallway_options(env).termination.min(axis=1)
    policy = np.full((mdp.n_states, 4), 0.25)
    option = TabularOptions(policy[:, None], 1 - in_room[:, None])
    study.begin(env="FourRooms-v0", policy="uniform", gamma=mdp.gamma, tol=TOL)
    continuations = {
        "policy evaluation": "richardson",
        "Jacobi": "jacobi",
        "Gauss-Seidel": "gauss_seidel",
        "TD(0.5)": 0.5,
        "TD(0.9)": 0.9,
        "beta-model (0.9 in rooms)": 0.9 * in_room,
        "successor representation": "successor",
    }
    makers = {
        name: functools.partial(planning.splitting, mdp, policy, x)
        for name, x in continuations.items()
    }
    makers["option (ends in hallways)"] = functools.partial(
        planning.option_splitting, mdp, option, 0
    )
    table: Table = [["method", "spectral radius", "sweeps", "milliseconds"]]
    for name, make in makers.items():
        times = []
        for _ in range(study.runs):
            began = time.perf_counter()
            sweeps = make().iterate(TOL).iterations
            times.append(time.perf_counter() - began)
        table.append([name, round(make().spectral_radius, 4), sweeps, round(1000 * min(times), 2)])
    for column, ax in enumerate(study.figure("abc", (11, 3.5), sharey=True).values(), 1):
        bars = ax.barh(list(makers), [row[column] for row in table[1:]], color=PALETTE[0])
        ax.bar_label(bars, padding=2)
        ax.set(xlabel=table[0][column], xmargin=0.2)
    return table


def hallway_planning(study: Study) -> Table:
    """Value iteration from zero, as in Sutton, Precup and Singh (1999)."""
    env = study.env("FourRooms-v0", slip="other")
    mdp, primitive = FiniteMDP.from_env(env, 0.9), primitive_options(env)
    sets = {"primitive": primitive, "hallway + primitive": hallway_options(env) + primitive}
    study.begin(env="FourRooms-v0", slip="other", gamma=mdp.gamma, tol=TOL)
    shown, best = (1, 2, 3, 6), planning.solve(mdp).values
    axes = study.figure([[f"{name} {k}" for k in shown] for name in sets], (11, 5.6))
    table: Table = [
        [
            "options",
            "sweeps until every state has value",
            "until half of v*",
            f"until within {TOL:g}",
        ]
    ]
    for name, options in sets.items():
        reward, transition = planning.option_models(mdp, options)
        starts = options.initiation.T
        option, state = starts.nonzero()
        b, F = reward[state, option], vstack([transition[o][x] for o, x in enumerate(starts)])
        total = planning.value_iteration(mdp, options, TOL).iterations
        v, reached, halfway = np.zeros(mdp.n_states), total, total
        for k in range(1, max(total, *shown) + 1):
            q, v = b + F @ v, np.zeros(mdp.n_states)
            np.maximum.at(v, state, q)
            reached = min(reached, k) if (v > 0)[best > TOL].all() else reached
            halfway = min(halfway, k) if (v >= best / 2 - TOL).all() else halfway
            if k in shown:
                label = "value" if k == shown[-1] else None
                ax = plots.value_map(
                    env,
                    np.where(v > 0, v, np.nan),
                    axes[f"{name} {k}"],
                    label=label,
                    vmin=0,
                    vmax=1,
                )
                ax.set(title=f"sweep {k}", ylabel=name if k == 1 else "")
        table.append([name, reached, halfway, total])
    return table
