"""Running a rule on an env: the choice of driver, the counts, and errors in plain words."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

import gym_options.envs.known_dynamics  # noqa: F401
from gym_options import _checks as check
from gym_options._env_code import wrappers_of
from gym_options._sampling import new_stream
from gym_options.agents.core.drivers import BadReward, CompiledDriver, Learner, PythonDriver
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.progress import BETWEEN_EPISODES, EpisodeLog, new_progress
from gym_options.agents.rules.events import Diverged
from gym_options.envs.dynamics import NO_LIMIT, dynamics_of
from gym_options.wrappers import SMDPWrapper


class NoEnv(gym.Env[Any, Any]):
    """Stands in for the env of an agent that was loaded without one."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def checked_env(env: Any) -> gym.Env[Any, Any]:
    """Make an env from its id, and refuse what no tabular or linear agent can learn on."""
    env = gym.make(env) if isinstance(env, str) else env
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium env, got {type(env).__name__}")
    if any(isinstance(wrapper, SMDPWrapper) for wrapper in wrappers_of(env)):
        raise ValueError(
            "env's steps vary in length, which a fixed gamma gets wrong; pass the bare env "
            "and its options to SMDPQLearning or SMDPTDC"
        )
    return env


def check_space(theirs: gym.Space[Any], ours: gym.Space[Any]) -> None:
    """Refuse an env's space that is not the agent's."""
    if theirs != ours:
        raise ValueError(f"env does not match the agent: it has the space {theirs}, not {ours}")


class Runner:
    """Feeds a rule from an env, through the compiled loop whenever that equals stepping the env.

    Args:
        env: a checked env.
        inputs: how the rule sees observations.
        live: options that run in Python, if there are any.

    Attributes:
        counts: the record of type `progress.COUNTS`.
        uncounted: the steps before the last `learn` that reset `num_timesteps`.
    """

    def __init__(self, env: gym.Env[Any, Any], inputs: Inputs, live: LiveOptions | None) -> None:
        self.env, self._inputs, self._live = env, inputs, live
        self._spaces = copy.deepcopy((env.observation_space, env.action_space))
        self.progress, self.uncounted, self._env_seed = new_progress(), 0, 0
        self.log = EpisodeLog(self.progress)
        self.driver: CompiledDriver | PythonDriver | None = None
        self._bookmark: dict[str, Any] | None = None

    @property
    def counts(self) -> Any:
        return self.progress.counts[0]

    @property
    def num_timesteps(self) -> int:
        return int(self.counts["steps"]) - self.uncounted

    def seed(self, rng: np.random.Generator) -> None:
        """Seed the rule, the env and any live options, from a new episode on."""
        self.progress.stream[:], self.progress.world_stream[:] = new_stream(rng), new_stream(rng)
        self._env_seed = int(rng.integers(2**31))
        if self._live is not None:
            self._live.executor.seed(self._env_seed)
        self._disconnect()

    def set_env(self, env: gym.Env[Any, Any]) -> None:
        """Go on in another env with the same spaces, from a new episode."""
        self._check_spaces(env)
        self.env = env
        self._disconnect()

    def _disconnect(self) -> None:
        self.driver, self._bookmark, self.counts["elapsed"] = None, None, BETWEEN_EPISODES

    def _check_spaces(self, env: gym.Env[Any, Any]) -> None:
        check_space(env.observation_space, self._spaces[0])
        check_space(env.action_space, self._spaces[1])

    def connect(self) -> CompiledDriver | PythonDriver:
        """Return the driver that is right for the env as it is now."""
        env, driver = self.env, self.driver
        if isinstance(env, NoEnv):
            raise ValueError("env is missing: pass it to load, or call set_env")
        self._check_spaces(env)
        dynamics = None if self._live or self._inputs.in_python else dynamics_of(env)
        present = driver.dynamics if isinstance(driver, CompiledDriver) else None
        if driver is None or dynamics is not present:
            if driver is not None:
                self.counts["elapsed"] = BETWEEN_EPISODES
            if dynamics is None:
                driver = PythonDriver(env, self.progress, self._inputs, self._live, self._env_seed)
            else:
                driver = CompiledDriver(env, self.progress, dynamics, self._env_seed)
            if self._bookmark is not None:
                driver.resume(self._bookmark)
            self.driver, self._bookmark = driver, None
        if isinstance(driver, CompiledDriver):
            driver.follow_env()
        return driver

    def follow_env(self) -> None:
        """Follow an edit of the env's data: the quick part of `connect`."""
        if isinstance(driver := self.driver, CompiledDriver):
            if driver.dynamics.fits(self.env.unwrapped):
                driver.follow_env()
            else:
                self.connect()

    def restart(self) -> None:
        """Count `num_timesteps` from zero, and start a new episode."""
        self.uncounted, self.counts["elapsed"] = int(self.counts["steps"]), BETWEEN_EPISODES

    def advance(self, learner: Learner, steps: int, episodes: int) -> None:
        """Take at most this many more steps, and finish at most this many more episodes."""
        counts, room = self.counts, self.log.make_room()
        ends = int(counts["steps"]) + steps, int(counts["episodes"]) + min(episodes, room)
        try:
            (self.driver or self.connect()).advance(learner, *ends)
        except BadReward:
            problem = f"env returned the reward {counts['reward']} at step {self.num_timesteps}"
            raise ValueError(problem) from None
        except Diverged:
            problem = f"the weights diverged at step {self.num_timesteps}; lower the learning rates"
            raise ValueError(problem) from None

    def saved(self) -> dict[str, Any]:
        """Return all that `restore` needs to go on as if there had been no break."""
        counts = {name: self.counts[name] for name in self.counts.dtype.names if name != "logged"}
        return {
            "counts": counts,
            "lengths": self.log.lengths(),
            "returns": self.log.returns(),
            "keep_episodes": None if self.log.limit == np.inf else self.log.limit,
            "stream": self.progress.stream,
            "world_stream": self.progress.world_stream,
            "uncounted": self.uncounted,
            "env_seed": self._env_seed,
            "bookmark": self.driver.bookmark() if self.driver else self._bookmark,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Check what `saved` returned, and take it over."""
        counts, actions = saved["counts"], self._spaces[1]
        n_actions = int(actions.n) if isinstance(actions, gym.spaces.Discrete) else 1
        ranges = {"steps": (0, NO_LIMIT), "episodes": (0, NO_LIMIT)}
        ranges |= {"elapsed": (BETWEEN_EPISODES, NO_LIMIT), "action": (0, n_actions - 1)}
        for name, limits in ranges.items():
            self.counts[name] = check.integer(f"the saved count {name!r}", counts[name], *limits)
        self.counts["earned"], self.counts["reward"] = counts["earned"], counts["reward"]
        lengths, returns = saved["lengths"], saved["returns"]
        if lengths.ndim != 1 or lengths.shape != returns.shape or (lengths < 0).any():
            raise ValueError("the episodes' lengths and returns do not fit each other")
        self.log.limit = np.inf
        self.log.extend(lengths.astype(np.int64), returns)
        if saved["keep_episodes"] is not None:
            self.log.limit = check.integer("keep_episodes", saved["keep_episodes"])
        self.progress.stream[:] = saved["stream"]
        self.progress.world_stream[:] = saved["world_stream"]
        self.uncounted = check.integer(
            "the uncounted steps", saved["uncounted"], 0, counts["steps"]
        )
        self._env_seed = check.integer("the env's seed", saved["env_seed"], 0)
        self._bookmark = saved["bookmark"]
        if self._bookmark is None:
            self.counts["elapsed"] = BETWEEN_EPISODES

    def __getstate__(self) -> dict[str, Any]:
        bookmark = self.driver.bookmark() if self.driver else self._bookmark
        return {**vars(self), "driver": None, "_bookmark": bookmark}
