"""The base of the tabular and linear agents."""

from __future__ import annotations

import math
import time
from functools import cached_property
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._sampling import new_stream
from gym_options.agents.core import storage
from gym_options.agents.core.drivers import (
    ELAPSED,
    EPISODES,
    NEXT_ACTION,
    TOTAL,
    CompiledDriver,
    Course,
    PythonDriver,
)
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.worlds import compiled_world
from gym_options.agents.presets import Presets
from gym_options.agents.rules.choices import DIVERGED, HUGE, STARTS, STEPS, USAGE, Optimism
from gym_options.agents.rules.weights import View

CHUNK_SECONDS = 0.05
"""A kernel runs for about this long before Python can see a Ctrl-C."""


class Spaces(gym.Env[Any, Any]):
    """Stands in for the env of an agent that was loaded without one."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space


class Agent(Presets):
    """Runs a compiled learning rule on an env, with SB3's interface.

    A subclass sets `rule`, passes its settings to `_configure`, makes its arrays with `_array`, and
    builds the rule's tuple in `_memory`. A float setting can be assigned later, unless `FIXED`.
    """

    rule: Any
    needs_features = False
    live: LiveOptions | None = None
    LIMITS: ClassVar[dict[str, tuple[float, float]]] = dict.fromkeys(
        ("gamma", "epsilon", "trace_decay", "value_sharing"), (0, 1)
    )
    FIXED: ClassVar[tuple[str, ...]] = ()
    gamma: float

    def __init__(self, env: gym.Env[Any, Any] | str, features: Any, seed: int | None) -> None:
        if self.needs_features and features is None:
            raise ValueError("features must be given; see gym_options.features")
        env = gym.make(env) if isinstance(env, str) else env
        _check_env(env)
        self.settings: dict[str, Any] = {}
        self.env, self.observation_space, self.action_space = (
            env,
            env.observation_space,
            env.action_space,
        )
        self.inputs = Inputs(env.observation_space, features)
        actions = env.action_space
        self.first_action = int(actions.start) if isinstance(actions, gym.spaces.Discrete) else 0
        self._arrays: dict[str, NDArray[Any]] = {}
        self._driver: CompiledDriver | PythonDriver | None = None
        self._bookmark: dict[str, Any] | None = None
        self._uncounted = 0
        self.notes: dict[str, Any] = {}
        """JSON values that are saved with the agent."""
        logs = np.zeros(0, np.int64), np.zeros(0)
        self._course = Course(
            np.array([0, 0, -1, 0]), np.zeros(2), *logs, new_stream(0), new_stream(0)
        )
        self.set_random_seed(seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's choices, the env's dynamics and `predict`."""
        self.seed = None if seed is None else check.integer("seed", seed, 0)
        rng = np.random.default_rng(self.seed)
        self._course.stream[:], self._course.world_stream[:] = (
            new_stream(rng),
            new_stream(rng),
        )
        self._env_seed, self._predict_stream = int(rng.integers(2**31)), new_stream(rng)
        if self.live is not None:
            self.live.executor.seed(self._env_seed)
        if self._driver is not None:
            self.set_env(self.env)

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict` alone."""
        self._predict_stream = new_stream(np.random.default_rng([seed, 1]))

    def set_env(self, env: gym.Env[Any, Any]) -> None:
        """Go on in another env with the same spaces, from a new episode."""
        _check_env(env)
        _check_spaces(env, self.observation_space, self.action_space)
        self.env, self._driver, self._bookmark = env, None, None
        self._course.counts[ELAPSED] = -1

    def _configure(self, **settings: Any) -> None:
        self.settings |= settings
        for name, value in settings.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("settings", ()):
            if (
                isinstance(self.settings[name], float) or name in self.LIMITS
            ) and name not in self.FIXED:
                value = check.number(name, value, *self.LIMITS.get(name, (0, math.inf)))
            elif name in vars(self):
                raise ValueError(f"{name} cannot be changed; make a new agent")
            self.settings[name] = value
            for derived in ("memory", "actor"):
                vars(self).pop(derived, None)
        super().__setattr__(name, value)

    def _array(
        self, name: str, *shape: int, dtype: Any = np.float64, fill: float = 0
    ) -> NDArray[Any]:
        """Return the saved array of this name, made on first use."""
        if name not in self._arrays:
            check.fits_in_memory(f"the agent's array {name!r}", *shape)
            self._arrays[name] = np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)
        return self._arrays[name]

    def _now(self, n_options: int) -> NDArray[np.int64]:
        return self._array("now", USAGE + n_options, dtype=np.int64)

    def _view(self, slots: int = 2) -> View | None:
        if (view := self.inputs.view(slots)) is None:
            return None
        return View(
            view.spec,
            *(self._arrays.setdefault(f"view.{k}", getattr(view, k)) for k in View._fields[1:]),
        )

    def _optimism(self, optimistic: bool) -> Optimism | None:
        if not optimistic:
            return None
        # Before any reward, even a tiny level drives a systematic search.
        level = self._array("level", 1, fill=1e-30)
        return Optimism(level, self._array("seen", self.inputs.rows, dtype=bool))

    def _memory(self) -> Any:
        raise NotImplementedError

    @cached_property
    def memory(self) -> Any:
        """The rule's arrays and settings."""
        return self._memory()

    @property
    def num_timesteps(self) -> int:
        """Primitive steps since the last `learn` that reset the count."""
        return int(self._course.counts[TOTAL]) - self._uncounted

    @property
    def episode_lengths(self) -> NDArray[np.int64]:
        """A copy of the primitive steps of each finished episode."""
        return self._course.lengths[: self._course.counts[EPISODES]].copy()

    @property
    def episode_returns(self) -> NDArray[np.float64]:
        """A copy of the undiscounted return of each finished episode."""
        return self._course.returns[: self._course.counts[EPISODES]].copy()

    def _last_episode(self) -> dict[str, Any]:
        """The return and length of the last finished episode, as SB3's `Monitor` names them."""
        last = self._course.counts[EPISODES] - 1
        return {"r": float(self._course.returns[last]), "l": int(self._course.lengths[last])}

    @property
    def option_statistics(self) -> dict[str, Any]:
        """Options' starts, mean duration, shares of the steps and rate of ending, so far."""
        now, counts = self.memory.now, self._course.counts
        episodes = counts[EPISODES] + (counts[ELAPSED] >= 0)
        return {
            "started": int(now[STARTS]),
            "mean_duration": float(now[STEPS] / max(now[STARTS], 1)),
            "usage": now[USAGE:] / max(now[STEPS], 1),
            "termination_rate": float(
                max(now[STARTS] - episodes, 0) / max(now[STEPS] - episodes, 1)
            ),
        }

    @property
    def compiled(self) -> bool:
        """Whether `learn` runs in the compiled loop, without stepping the env."""
        return isinstance(self._get_driver(), CompiledDriver)

    def _get_driver(self) -> CompiledDriver | PythonDriver:
        if isinstance(self.env, Spaces):
            raise ValueError("env is missing: pass it to load, or call set_env")
        if self._driver is None:
            in_python = self.live is not None or self.inputs.in_python
            if hasattr(base := self.env.unwrapped, "pending_move"):
                base.np_random = np.random.default_rng(self._env_seed)  # It draws the moved goal.
            world = None if in_python else compiled_world(self.env)
            self._driver = (
                CompiledDriver(self, world)
                if world
                else PythonDriver(self, self.env, self._env_seed)
            )
            if self._bookmark is not None:
                self._driver.resume(self._course, self._bookmark)
        return self._driver

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: Any = None,
        *,
        total_episodes: int | None = None,
        progress_bar: bool = False,
        reset_num_timesteps: bool = True,
    ) -> Self:
        """Learn for `total_timesteps` or `total_episodes` more, whichever comes first.

        As in SB3, `reset_num_timesteps` restarts `num_timesteps` and the episode, and nothing else.
        """
        if total_timesteps is None and total_episodes is None:
            raise ValueError("learn needs total_timesteps or total_episodes")
        steps = check.integer(
            "total_timesteps", 2**61 if total_timesteps is None else total_timesteps, 0, 2**61
        )
        episodes = check.integer(
            "total_episodes", 2**61 if total_episodes is None else total_episodes, 0, 2**61
        )
        driver, counts = self._get_driver(), self._course.counts
        if reset_num_timesteps:
            self._uncounted, counts[ELAPSED] = int(counts[TOTAL]), -1
        measure, callbacks, bar = TOTAL if total_episodes is None else EPISODES, None, None
        if callback is not None:
            from gym_options.agents.core.callbacks import Callbacks

            callbacks = Callbacks(self, callback, self.num_timesteps + steps)
        if progress_bar:
            from tqdm.auto import tqdm

            bar = tqdm(total=total_episodes or steps, unit="episode" if total_episodes else "step")
        steps, episodes, chunk, shown = (
            steps + int(counts[TOTAL]),
            episodes + int(counts[EPISODES]),
            1000,
            counts[measure],
        )
        while counts[TOTAL] < steps and counts[EPISODES] < episodes:
            before, began = int(counts[TOTAL]), time.perf_counter()
            size = min(chunk, steps - before, callbacks.due() if callbacks else chunk)
            self._advance(driver, before + size, episodes)
            if size == chunk:
                chunk = max(int(chunk * min(CHUNK_SECONDS / (time.perf_counter() - began), 100)), 1)
            if bar is not None:
                bar.update(counts[measure] - shown - bar.n)
            taken, reward, done = (
                int(counts[TOTAL]) - before,
                self._course.rewards[1],
                counts[ELAPSED] < 0,
            )
            if (
                callbacks
                and taken
                and not callbacks.after(taken, driver.observation, reward, done, driver.info)
            ):
                break
        if bar is not None:
            bar.close()
        if callbacks:
            callbacks.close()
        return self

    def _advance(self, driver: CompiledDriver | PythonDriver, steps: int, episodes: int) -> None:
        course = self._course
        if course.counts[EPISODES] == len(course.lengths):
            room = max(len(course.lengths), 2048)
            self._course = course = course._replace(
                lengths=np.pad(course.lengths, (0, room)), returns=np.pad(course.returns, (0, room))
            )
        driver.advance(course, steps, min(episodes, len(course.lengths)))
        if course.counts[NEXT_ACTION] == DIVERGED:
            course.counts[NEXT_ACTION], course.counts[ELAPSED], reward = 0, -1, course.rewards[1]
            if not abs(reward) < HUGE:
                raise ValueError(f"env returned the reward {reward} at step {self.num_timesteps}")
            raise ValueError(
                f"the weights diverged at step {self.num_timesteps}; lower the learning rates"
            )

    def _where(self) -> dict[str, Any] | None:
        """Return the driver's bookmark, or the loaded one that no driver has taken up yet."""
        return self._driver.bookmark(self._course) if self._driver else self._bookmark

    def save(self, path: Any) -> None:
        """Save to an npz file. If that fails, an earlier file of the same name stays whole."""
        done, _ = self._course.counts[EPISODES], self.memory
        course = self._course._replace(
            lengths=self._course.lengths[:done], returns=self._course.returns[:done]
        )
        contents = {
            "settings": {**self.settings, "seed": self.seed},
            "spaces": [self.observation_space, self.action_space],
            "arrays": self._arrays,
            "course": course._asdict(),
            "uncounted": self._uncounted,
            "env_seed": self._env_seed,
            "notes": self.notes,
            "bookmark": self._where(),
        }
        storage.write(path, type(self), contents)

    @classmethod
    def load(cls, path: Any, env: gym.Env[Any, Any] | None = None, **settings: Any) -> Self:
        """Load an agent. `settings` replace saved ones, and supply any Python callables."""
        saved = storage.read(path, cls.__name__)
        if env is not None:
            _check_spaces(env, *saved["spaces"])
        settings = saved["settings"] | settings
        env = (
            Spaces(*saved["spaces"])
            if env is None and storage.Unsaved not in saved["spaces"]
            else env
        )
        for name, value in (("env", env or storage.Unsaved), *settings.items()):
            if value is storage.Unsaved or (isinstance(value, list) and storage.Unsaved in value):
                raise ValueError(f"{name} could not be saved without pickle; pass {name}= to load")
        agent = cls(env, **settings)  # type: ignore[arg-type]
        agent._memory()
        for name, array in agent._arrays.items():
            kept = saved["arrays"].get(name)
            if name in ("view.indices", "view.values") and kept is not None:
                array = array[:, : kept.shape[-1]]  # A table needs less room than its callable.
            if kept is None or kept.shape != array.shape:
                raise ValueError(f"the array {name!r} in {path} does not fit these settings")
            array[...] = kept
        agent._course, agent._bookmark = Course(**saved["course"]), saved["bookmark"]
        agent._uncounted, agent._env_seed = saved["uncounted"], saved["env_seed"]
        agent.notes = saved["notes"]
        return agent

    def __getstate__(self) -> dict[str, Any]:
        dropped = ("memory", "actor", "logger")
        return {
            **{k: v for k, v in vars(self).items() if k not in dropped},
            "_driver": None,
            "_bookmark": self._where(),
        }

    # What SB3's callbacks ask of a model.

    @cached_property
    def logger(self) -> Any:
        """A silent SB3 logger, until `set_logger`."""
        from stable_baselines3.common.logger import Logger

        return Logger(None, [])

    def set_logger(self, logger: Any) -> None:
        """Set the logger that callbacks write to."""
        self.logger = logger

    def get_env(self) -> Any:
        """Return the env as an SB3 `VecEnv`."""
        from stable_baselines3.common.vec_env import DummyVecEnv

        return DummyVecEnv([lambda: self.env])

    def get_vec_normalize_env(self) -> None:
        """There is none."""


def _check_env(env: Any) -> None:
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    if env.has_wrapper_attr("smdp"):
        raise ValueError(
            "env's steps vary in length, which a fixed gamma gets wrong; pass the bare env "
            "and its options to SMDPQLearning or SMDPTDC"
        )


def _check_spaces(env: Any, observations: Any, actions: Any) -> None:
    for theirs, ours in ((env.observation_space, observations), (env.action_space, actions)):
        if ours is not storage.Unsaved and theirs != ours:
            raise ValueError(f"env does not match the agent: it has the space {theirs}, not {ours}")
