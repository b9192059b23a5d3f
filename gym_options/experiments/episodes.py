"""Playing episodes with a trained model: to look at, to record and to score."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._files import replacing
from gym_options._running import OptionState, show_option


@dataclass(frozen=True)
class Episode:
    """`observations` has one entry more than the rest. Without options, `options` is -1."""

    observations: Any
    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    options: NDArray[np.int64]
    switches: NDArray[np.bool_]
    """True where an option was chosen anew."""

    def __len__(self) -> int:
        return len(self.rewards)


def _seed_choices(model: Any, seed: int | None) -> None:
    """Seed `predict`, and leave the model's training as it is."""
    if seed is not None:
        for owner in (model, getattr(model, "policy", None)):
            if hasattr(owner, "seed_predict"):
                owner.seed_predict(seed)  # type: ignore[union-attr]


def _predictor(
    model: Any, deterministic: bool, masks: Callable[[], Any] | None
) -> Callable[..., Any]:
    masked = masks is not None and "action_masks" in inspect.signature(model.predict).parameters

    def predict(observation: Any, state: Any, starts: Any) -> Any:
        extra = {"action_masks": masks()} if masked and masks else {}
        return model.predict(
            observation, state=state, episode_start=starts, deterministic=deterministic, **extra
        )

    return predict


def _normalizer(model: Any) -> Callable[[Any], Any]:
    """A model that was trained under `VecNormalize` must see a bare env through it."""
    normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()
    return (lambda observation: observation) if normalizer is None else normalizer.normalize_obs


def run_episode(
    model: Any,
    env: gym.Env[Any, Any],
    seed: int | None = None,
    deterministic: bool = False,
    max_steps: int = 1_000_000,
) -> Episode:
    """Play one episode, or until the user closes the env's window or `max_steps` have passed.

    `seed` fixes the env and, for this library's agents, the model's choices.
    """
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    _seed_choices(model, seed)
    semi_markov, normalize = env.has_wrapper_attr("smdp"), _normalizer(model)
    predict = _predictor(
        model, deterministic, env.get_wrapper_attr("action_masks") if semi_markov else None
    )
    observations, steps, state = [env.reset(seed=seed)[0]], [], None
    for t in range(check.integer("max_steps", max_steps)):
        if getattr(env.unwrapped, "window_closed", False):
            break
        action, state = predict(normalize(observations[-1]), state, np.array([t == 0]))
        action = np.asarray(action)[()]
        option, switched = (action, True) if semi_markov else (-1, False)
        if isinstance(state, OptionState):
            option, switched = int(state.option[0]), bool(state.switched[0])
            show_option(env, option, switched)
        observation, reward, terminated, truncated, info = env.step(action)
        observations.append(observation)
        steps.append((action, reward, info.get("option", option), info.get("switched", switched)))
        if terminated or truncated:
            break
    kinds = None, float, np.int64, bool
    columns = (np.array([step[i] for step in steps], dtype=kind) for i, kind in enumerate(kinds))
    return Episode(
        observations if env.observation_space.shape is None else np.array(observations), *columns
    )


@dataclass(frozen=True)
class Score:
    """Undiscounted returns and primitive steps of some episodes, and how they used options."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    mean_duration: float
    usage: NDArray[np.float64]
    """Each option's share of the steps; empty without options."""

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def mean_length(self) -> float:
        return float(self.lengths.mean())


def score(
    model: Any, env: Any, episodes: int = 100, deterministic: bool = False, seed: int | None = None
) -> Score:
    """Play `episodes` episodes on one env, or shared evenly over a Gymnasium or SB3 vector env."""
    episodes = check.integer("episodes", episodes)
    _seed_choices(model, seed)
    normalize, masks = _normalizer(model), None
    if isinstance(env, gym.Env):
        masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("smdp") else None
        env = gym.vector.SyncVectorEnv([lambda single=env: single])
    if isinstance(env, gym.vector.VectorEnv):
        observations = env.reset(seed=seed)[0]
    else:
        env.seed(seed)
        observations, normalize = (
            env.reset(),
            (lambda observation: observation) if hasattr(env, "normalize_obs") else normalize,
        )
    n, predict = env.num_envs, _predictor(model, deterministic, masks)
    idles = env.metadata.get("autoreset_mode") == gym.vector.AutoresetMode.NEXT_STEP and isinstance(
        env, gym.vector.VectorEnv
    )
    left, totals, finished = (episodes + np.arange(n)) // n, np.zeros((n, 2)), []
    state, starts, idle = None, np.ones(n, dtype=bool), np.zeros(n, dtype=bool)
    usage: NDArray[Any] = np.zeros(0)
    switches = 0
    while left.any():
        actions, state = predict(normalize(observations), state, starts)
        observations, rewards, *ends, info = env.step(actions)
        counted, durations, chosen = (left > 0) & ~idle, np.ones(n), None
        if isinstance(info, list):
            info = {
                key: np.array([x[key] for x in info])
                for key in ("undiscounted_reward", "duration")
                if key in info[0]
            }
        if "undiscounted_reward" in info:
            rewards, durations, chosen = (
                info["undiscounted_reward"],
                info["duration"],
                (actions, counted),
            )
        if isinstance(state, OptionState):
            chosen = state.option, state.switched
        if chosen is not None:
            steps = np.bincount(chosen[0][counted], durations[counted], len(usage))
            usage, switches = (
                steps + np.pad(usage, (0, len(steps) - len(usage))),
                switches + chosen[1][counted].sum(),
            )
        totals += np.column_stack([rewards, durations]) * counted[:, None]
        done = np.logical_or.reduce(ends)
        finished.append(totals[done & counted])
        totals[done], left = 0, left - (done & counted)
        starts, idle = done | idle, done & idles
    returns, lengths = np.concatenate(finished).T
    return Score(
        returns,
        lengths.astype(np.int64),
        usage.sum() / switches if switches else 1.0,
        usage / max(usage.sum(), 1),
    )


def record(
    model: Any,
    env: gym.Env[Any, Any],
    path: str | Path,
    episodes: int = 1,
    seed: int | None = None,
    deterministic: bool = False,
) -> list[Episode]:
    """Play episodes into a GIF or MP4 file, with a frame for every primitive step."""
    import imageio

    suffix = check.choice("the suffix of path", Path(path).suffix.lower(), [".gif", ".mp4"])
    check.choice("env's render_mode", env.render_mode, ["rgb_array"])
    base: Any = env.unwrapped
    fps = base.metadata.get("render_fps") or 30
    settings: dict[str, Any] = (
        {"duration": 1000 / fps, "loop": 0} if suffix == ".gif" else {"fps": fps}
    )
    with replacing(path) as scratch, imageio.get_writer(scratch, mode="I", **settings) as writer:

        def filmed(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **named: Any) -> Any:
                result = method(*arguments, **named)
                writer.append_data(base.render())
                return result

            return call

        base.step, base.reset = filmed(base.step), filmed(base.reset)
        try:
            seeds = [seed] + [None] * (check.integer("episodes", episodes) - 1)
            return [run_episode(model, env, each, deterministic) for each in seeds]
        finally:
            del base.step, base.reset
