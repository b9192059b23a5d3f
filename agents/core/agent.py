"""The base of the tabular and linear agents: SB3's interface around a rule."""

import math
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np

from gym_options import _checks as check
from gym_options._encoding import Floats, Ints
from gym_options._sampling import new_stream
from gym_options.agents.core import storage, training
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import CompiledDriver, Learner
from gym_options.agents.core.inputs import Inputs
from gym_options.agents.core.live import LiveOptions
from gym_options.agents.core.runner import NoEnv, Runner, check_space, checked_env
from gym_options.agents.core.sb3_model import SB3Model
from gym_options.agents.core.settings import REQUIRED, Configured, fields_of, setting

type EnvOrId = Any


class Agent(Configured, SB3Model):
    """Runs a learning rule on an env.

    A subclass declares its settings as annotated attributes, checks them against the env in
    `_set_up`, and returns its rule and the rule's memory from `_build`. The memory is built again
    after any setting is assigned; what must outlast that, or be saved, comes from `_arrays`.
    A setting named `features` makes the agent linear.
    """

    env: EnvOrId = setting(REQUIRED, "a Gymnasium env, or its id.")
    _: KW_ONLY
    seed: int | None = setting(None, "of the agent's choices, the env's dynamics and `predict`.")

    def __post_init__(self) -> None:
        self.env = env = checked_env(self.env)
        self._spaces = env.observation_space, env.action_space
        self._inputs = Inputs(env.observation_space, vars(self).get("features"))
        if self._inputs.features is not None:
            vars(self)["features"] = self._inputs.features
        self._arrays = Arrays()
        self.notes: dict[str, Any] = {}
        """JSON values that are saved with the agent."""
        self._set_up()
        self._runner = Runner(env, self._inputs, self.live)
        self.set_random_seed(self.seed)
        self._finish_settings()
        vars(self)["_learner"] = self._build()

    def _set_up(self) -> None:
        """Check the settings against the env, and replace any by their checked forms."""

    def _build(self) -> Learner:
        """Return the rule and its memory."""
        raise NotImplementedError

    @cached_property
    def _learner(self) -> Learner:
        return self._build()

    @property
    def _memory(self) -> Any:
        return self._learner.memory

    def _changed(self) -> None:
        for derived in "_learner", "_actor":
            vars(self).pop(derived, None)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._built and name == "env":
            self.set_env(value)
        elif self._built and name == "seed":
            self.set_random_seed(value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        derived = "_learner", "_actor", "logger", "_vec_env"
        return {name: value for name, value in vars(self).items() if name not in derived}

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments as they are now, other than `env` and `seed`."""
        names = (name for name in fields_of(type(self)) if name not in ("env", "seed"))
        return {name: getattr(self, name) for name in names}

    @property
    def observation_space(self) -> gym.Space[Any]:
        """That of the agent's env."""
        return self._spaces[0]

    @property
    def action_space(self) -> gym.Space[Any]:
        """That of the agent's env."""
        return self._spaces[1]

    @property
    def n_states(self) -> int | None:
        """The number of states, or None if the agent does not number its observations."""
        return self._inputs.states.n if self._inputs.states else None

    def state_of(self, observations: Any) -> Any:
        """Return the rows that some observations have in the agent's tables.

        Args:
            observations: one observation, or a batch.

        Returns:
            An integer, or an array of them.
        """
        if self._inputs.states is None:
            raise ValueError(f"the observations of {self.observation_space} have no numbers")
        return self._inputs.states.numbers(observations)[()]

    @property
    def live(self) -> LiveOptions | None:
        """The agent's options, if they run in Python beside the rule."""
        return None

    @property
    def compiled(self) -> bool:
        """Whether `learn` would now run in the compiled loop, without stepping the env."""
        return isinstance(self._runner.connect(), CompiledDriver)

    @property
    def num_timesteps(self) -> int:
        """Primitive steps since the last `learn` that reset the count."""
        return self._runner.num_timesteps

    @property
    def num_episodes(self) -> int:
        """All episodes finished so far."""
        return int(self._runner.counts["episodes"])

    @property
    def episode_lengths(self) -> Ints:
        """A copy of the primitive steps of each finished episode; see `keep_episodes`."""
        return self._runner.log.lengths()

    @property
    def episode_returns(self) -> Floats:
        """A copy of the undiscounted return of each finished episode; see `keep_episodes`."""
        return self._runner.log.returns()

    @property
    def keep_episodes(self) -> float:
        """At least this many of the latest episodes stay in the log. It may be `math.inf`.

        It starts at ten million, and `learn(total_episodes=n)` raises it as far as that call needs.
        """
        return self._runner.log.limit

    @keep_episodes.setter
    def keep_episodes(self, n: float) -> None:
        self._runner.log.limit = n if n == math.inf else check.integer("keep_episodes", n)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the agent's choices, the env's dynamics and `predict`, from a new episode on.

        Args:
            seed: None draws one.
        """
        vars(self)["seed"] = None if seed is None else check.integer("seed", seed, 0)
        rng = np.random.default_rng(self.seed)
        self._runner.seed(rng)
        self._predict_stream = new_stream(rng)

    def seed_predict(self, seed: int) -> None:
        """Seed the choices of `predict` alone.

        Args:
            seed: a whole number.
        """
        self._predict_stream = new_stream(np.random.default_rng([seed, 1]))

    def set_env(self, env: EnvOrId) -> None:
        """Go on in another env, from a new episode.

        Args:
            env: an env with the same spaces, or its id.
        """
        self._runner.set_env(env := checked_env(env))
        vars(self)["env"] = env
        vars(self).pop("_vec_env", None)

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: Any = None,
        *,
        total_episodes: int | None = None,
        progress_bar: bool = False,
        reset_num_timesteps: bool = True,
    ) -> Self:
        """Learn for some more steps or episodes, whichever come first.

        Args:
            total_timesteps: primitive steps.
            callback: an SB3 callback, a list of them, or a function of `locals` and `globals`.
            total_episodes: episodes.
            progress_bar: show one.
            reset_num_timesteps: as in SB3, restart `num_timesteps` and the episode, and no more.

        Returns:
            The agent.
        """
        if total_timesteps is None and total_episodes is None:
            raise ValueError("learn needs total_timesteps or total_episodes")
        steps = training.budget("total_timesteps", total_timesteps)
        episodes = training.budget("total_episodes", total_episodes)
        if total_episodes is not None:
            self.keep_episodes = max(self.keep_episodes, episodes)
        self._runner.connect().follow_code()
        if reset_num_timesteps:
            self._runner.restart()
        self._start_clock()
        self._before_learning()
        training.train(
            self,
            self._runner,
            self._advance,
            steps=steps,
            episodes=episodes,
            callback=callback,
            progress_bar=progress_bar,
        )
        self._after_learning()
        return self

    def _before_learning(self) -> None:
        """Check what is too slow to check before each chunk of steps."""

    def _after_learning(self) -> None:
        """Report anything that the user should know."""

    def _advance(self, steps: int, episodes: int) -> None:
        self._runner.advance(self._learner, steps, episodes)

    def _logged(self) -> dict[str, float]:
        log, values = self._runner.log, {"time/episodes": float(self.num_episodes)}
        if self.num_episodes:
            values["rollout/ep_rew_mean"] = float(log.returns(100).mean())
            values["rollout/ep_len_mean"] = float(log.lengths(100).mean())
        return values

    @classmethod
    def _lineage(cls) -> list[str]:
        """Name the classes that may load this one's files."""
        return [kind.__name__ for kind in cls.__mro__]

    def save(self, path: Any) -> None:
        """Save to an npz file. If that fails, an earlier file of the same name stays whole.

        Args:
            path: a bare name gets `.npz`.
        """
        _ = self._learner  # A setting that was just assigned may call for new arrays.
        contents = {
            "settings": {**self.settings, "seed": self.seed},
            "spaces": self._spaces,
            "arrays": self._arrays,
            "run": self._runner.saved(),
            "notes": self.notes,
            **self._more_to_save(),
        }
        storage.write(path, self._lineage(), contents)

    def _more_to_save(self) -> dict[str, Any]:
        return {}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._arrays.restore(saved["arrays"])
        self._runner.restore(saved["run"])
        self.notes = saved["notes"]

    @classmethod
    def load(cls, path: Any, env: EnvOrId = None, **settings: Any) -> Self:
        """Load an agent.

        Args:
            path: what `save` wrote.
            env: an env with the same spaces, or its id. Without one the agent can only predict.
            **settings: they replace the saved ones, and supply any Python callables. With a `seed`,
                the agent goes on from a new episode with new random numbers.

        Returns:
            The agent.
        """
        saved = storage.read(path, cls.__name__)
        with storage.reading(path):
            spaces, merged = saved["spaces"], cls._overridden(saved["settings"], settings)
        if env is not None:
            env = checked_env(env)
            for theirs, ours in zip((env.observation_space, env.action_space), spaces, strict=True):
                if ours is not storage.Unsaved:
                    check_space(theirs, ours)
        unsaved = [name for name, value in merged.items() if storage.is_unsaved(value)]
        if env is None and storage.is_unsaved(spaces):
            unsaved.append("env")
        if unsaved:
            name = unsaved[-1]
            raise ValueError(f"{name} could not be saved without pickle; pass {name}= to load")
        agent = cls(NoEnv(*spaces) if env is None else env, **merged)
        with storage.reading(path):
            agent._restore(saved)
        if "seed" in settings:
            agent.set_random_seed(settings["seed"])
        return agent
