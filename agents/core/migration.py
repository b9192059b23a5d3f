"""Reading the tabular and linear agents' files of format 1, whose counts were known by position."""

from typing import Any

import numpy as np

from gym_options.agents.core.progress import KEPT_EPISODES
from gym_options.agents.rules.execution import NOW
from gym_options.agents.rules.optimism import NO_REWARDS, REWARDS
from gym_options.agents.rules.option_gradient import RECENT
from gym_options.agents.rules.option_values import QUEUED

_RENAMED = {
    **{f"view.{part}": f"features.{part}" for part in ("indices", "values", "counts")},
    "outer": "phi_phi",
    "onward": "phi_next",
    "paid": "phi_reward",
    "seen": "visited",
    "cells": "trace.cells",
    "trace": "trace.amounts",
    "count": "trace.size",
    "place": "trace.place",
}
_DERIVED_FROM_ANOTHER_AGENT = {
    "Sarsa",
    "IntraOptionQLearning",
    "IntraOptionTD",
    "ActorCritic",
    "TDC",
}


def _record(dtype: np.dtype[Any], size: int = 1, **fields: Any) -> Any:
    record = np.zeros(size, dtype)
    for name, value in fields.items():
        record[name] = value
    return record


def _arrays(old: dict[str, Any]) -> dict[str, Any]:
    new = {_RENAMED.get(name, name): array for name, array in old.items()}
    now = dict(zip(("state", "option", "action", "steps", "started"), old["now"], strict=False))
    sums = dict(zip(("reward", "discount", "ratio"), old.get("sums", ()), strict=False))
    new["now"], new["usage"] = _record(NOW, **now, **sums), old["now"][len(now) :]
    if "level" in old:
        level = old["level"][0]
        new["rewards"] = _record(REWARDS, 1, **NO_REWARDS | {"level": level, "best": level})
    if "queue" in old:
        (*steps, (queued, _)), rewards = old["queue"], old["rewards"]
        state, option = np.transpose(steps)
        new["queue"] = _record(QUEUED, len(steps), state=state, option=option, reward=rewards)
        new["queued"] = np.array([queued])
    if "spread" in old:
        stale = dict(zip(("stale_seen", "stale_option"), old["stale"], strict=True))
        new["recent"] = _record(RECENT, seen=now["state"], error_size=old["spread"][0], **stale)
    return new


def _settings(old: dict[str, Any], agents: list[str]) -> dict[str, Any]:
    new = dict(old)
    if new.get("cost_discount"):  # It was gamma, when the agent was made.
        new["cost_discount"] = None
    if {"QLearning", "Sarsa", "TDC"} & set(agents):
        del new["options"]
    if "TDC" in agents:
        new["policy"] = new.pop("mu")
    if "IntraOptionQLearning" in agents:
        del new["trace_decay"]
    if "ActorCritic" in agents:
        del new["n_options"]
    return new


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Return a file's contents as format 2 has them."""
    agents, course = old["agent"], old["course"]
    own = [k for k, name in enumerate(agents) if name in _DERIVED_FROM_ANOTHER_AGENT]
    agents = agents[: own[0] + 1] if own else agents
    counts = dict(zip(("steps", "episodes", "elapsed", "action"), course["counts"], strict=True))
    counts["earned"], counts["reward"] = course["rewards"]
    run = {name: course[name] for name in ("lengths", "returns", "stream", "world_stream")}
    run |= {name: old[name] for name in ("uncounted", "env_seed", "bookmark")}
    run |= {"counts": counts, "keep_episodes": max(len(run["lengths"]), KEPT_EPISODES)}
    arrays = _arrays(old["arrays"])
    if "IntraOptionModelLearning" in agents:  # It counted its steps under one choice.
        arrays["usage"] = np.pad(arrays["usage"], (0, old["spaces"][1].n - 1))
    return {
        "agent": agents,
        "settings": _settings(old["settings"], agents),
        "spaces": old["spaces"],
        "arrays": arrays,
        "run": run,
        "notes": old["notes"],
    }
