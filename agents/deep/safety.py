"""What every SB3 agent here adds to SB3: checked spaces, safe saving and checked loading."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from gym_options._files import find_saved, read_header, replacing
from gym_options.envs.vec_env import VecEnvAdapter

FORMAT_VERSION = 1


def check_observation_space(space: spaces.Space[Any]) -> None:
    """Refuse the observation spaces on which SB3 crashes or is silently wrong."""
    for part in space.spaces.values() if isinstance(space, spaces.Dict) else [space]:
        if not isinstance(
            part, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        ):
            raise ValueError(
                "env must have a Box, Discrete, MultiDiscrete or MultiBinary observation space, or "
                f"a flat Dict of them, got {type(part).__name__}; use FlattenObservation or "
                "FilterObservation from gymnasium.wrappers"
            )
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and part.start.any():
            raise ValueError(
                f"env's observation space {part} must start at 0; "
                "wrap env in gymnasium.wrappers.FlattenObservation"
            )


class SafeAlgorithm(BaseAlgorithm):
    """Comes before an SB3 algorithm among a class's bases."""

    @cached_property
    def notes(self) -> dict[str, Any]:
        """JSON values that are saved with the agent."""
        return {}

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = VecEnvAdapter(env) if isinstance(env, VectorEnv) else env
        check_observation_space(env.observation_space)
        return BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Save to a zip file. If that fails, an earlier file of the same name stays whole."""
        self.saved_as = {
            "format": FORMAT_VERSION,
            "agent": [c.__name__ for c in type(self).__mro__],
            "notes": self.notes,
        }
        if not isinstance(path, str | os.PathLike):
            super().save(path, exclude, include)
            return
        target = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        with replacing(target) as scratch, scratch.open("wb") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(cls, path: Any, env: Any = None, *arguments: Any, **settings: Any) -> Self:
        """Load a model. As with any SB3 file, it holds pickles: load only files that you trust."""
        read_header(path := find_saved(path), cls.__name__, FORMAT_VERSION)
        return super().load(path, env, *arguments, **settings)
