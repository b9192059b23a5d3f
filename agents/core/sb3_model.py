"""What SB3's callbacks ask of a model. SB3 itself is loaded only when they do."""

import time
from functools import cached_property
from typing import Any


class SB3Model:
    """The logger and the env of an agent, as SB3 presents them."""

    env: Any

    @property
    def num_timesteps(self) -> int:
        raise NotImplementedError

    def _logged(self) -> dict[str, float]:
        """Return what `dump_logs` records besides the time."""
        raise NotImplementedError

    def _start_clock(self) -> None:
        self._started = time.perf_counter(), self.num_timesteps

    @cached_property
    def logger(self) -> Any:
        """A silent SB3 logger, until `set_logger`."""
        from stable_baselines3.common.logger import Logger

        return Logger(None, [])

    def set_logger(self, logger: Any) -> None:
        """Set where `dump_logs` and callbacks write.

        Args:
            logger: an SB3 logger, as from `stable_baselines3.common.logger.configure`.
        """
        self.logger = logger

    def dump_logs(self) -> None:
        """Log the speed, and the mean return and length of the last 100 episodes."""
        began, first_step = vars(self).get("_started", (0.0, self.num_timesteps))
        seconds = max(time.perf_counter() - began, 1e-9)
        for name, value in self._logged().items():
            self.logger.record(name, value)
        self.logger.record("time/fps", int((self.num_timesteps - first_step) / seconds))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    @cached_property
    def _vec_env(self) -> Any:
        from stable_baselines3.common.vec_env import DummyVecEnv

        return DummyVecEnv([lambda: self.env])

    def get_env(self) -> Any:
        """Present the env as SB3's callbacks expect it.

        Returns:
            A `VecEnv` around it.
        """
        return self._vec_env

    def get_vec_normalize_env(self) -> None:
        """There is none."""
