"""SB3 callbacks for agents that run in chunks. Importing this loads SB3, and so torch."""

from typing import Any

import numpy as np
from stable_baselines3.common import callbacks

from gym_options.agents.core.progress import BETWEEN_EPISODES
from gym_options.agents.core.runner import Runner

NEVER = 2**62
BAR_STEPS = 10_000


def _leaves(callback: Any) -> list[Any]:
    if type(callback) is callbacks.CallbackList:
        return [callback, *(leaf for child in callback.callbacks for leaf in _leaves(child))]
    return [callback]


def _steps_as(callback: Any, kind: type[callbacks.BaseCallback]) -> bool:
    return type(callback)._on_step is kind._on_step


def _steps_until_due(callback: Any, num_timesteps: int) -> int:
    """How soon a callback acts. Unless we know better, at the next step."""
    if _steps_as(callback, callbacks.EvalCallback):
        period = int(callback.eval_freq) if callback.eval_freq > 0 else NEVER
    elif _steps_as(callback, callbacks.CheckpointCallback):
        period = int(callback.save_freq)
    elif _steps_as(callback, callbacks.ProgressBarCallback):
        period = BAR_STEPS
    elif _steps_as(callback, callbacks.EveryNTimesteps):
        return max(int(callback.last_time_trigger + callback.n_steps) - num_timesteps, 1)
    else:
        idle = callbacks.CallbackList, callbacks.StopTrainingOnMaxEpisodes
        period = NEVER if any(_steps_as(callback, kind) for kind in idle) else 1
    return int(period - callback.n_calls % period)


def _batch_of_one(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _batch_of_one(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_batch_of_one, observation))
    return np.array([observation])


class Callbacks:
    """Makes one call stand for one step, and skips the calls in which nothing would happen."""

    def __init__(self, model: Any, runner: Runner, callback: Any, total_timesteps: int) -> None:
        if isinstance(callback, list):
            callback = callbacks.CallbackList(callback)
        elif not isinstance(callback, callbacks.BaseCallback):
            if not callable(callback):
                raise ValueError(
                    f"callback must be an SB3 callback, a list or a function, got {callback!r}"
                )
            callback = callbacks.ConvertCallback(callback)
        self._runner, self._callback, self._leaves = runner, callback, _leaves(callback)
        self._counters, self._bars = (
            [leaf for leaf in self._leaves if _steps_as(leaf, kind)]
            for kind in (callbacks.StopTrainingOnMaxEpisodes, callbacks.ProgressBarCallback)
        )
        callback.init_callback(model)
        known = {"self": model, "total_timesteps": total_timesteps}
        callback.on_training_start({**known, "tb_log_name": type(model).__name__}, {})
        callback.on_rollout_start()

    def due(self) -> tuple[int, int]:
        """Return the steps and the episodes, whichever come first, until some callback acts."""
        now = self._runner.num_timesteps
        steps = min(_steps_until_due(leaf, now) for leaf in self._leaves)
        episodes = min((x.max_episodes - x.n_episodes for x in self._counters), default=NEVER)
        return (steps, int(episodes)) if episodes > 0 else (1, 1)

    def after(self, steps: int, episodes: int) -> bool:
        """Report some steps and episodes, and the last step's outcome; return whether to go on."""
        runner, driver = self._runner, self._runner.driver
        assert driver is not None
        done, info = bool(runner.counts["elapsed"] == BETWEEN_EPISODES), driver.info
        for leaf in self._leaves:
            leaf.n_calls += steps - 1
        for counter in self._counters:
            counter.n_episodes += episodes - done
        for bar in self._bars:
            bar.pbar.update(steps - 1)
        if done:  # As SB3's `Monitor` reports it.
            last = {"r": runner.log.returns(1).item(), "l": runner.log.lengths(1).item()}
            info = {**info, "episode": last}
        outcome = {
            "new_obs": _batch_of_one(driver.observation),
            "rewards": np.array([runner.counts["reward"]]),
            "dones": np.array([done]),
            "infos": [info],
        }
        self._callback.update_locals(outcome)
        go_on = bool(self._callback.on_step())
        runner.follow_env()  # A callback may have changed it.
        return go_on

    def close(self) -> None:
        """Tell the callbacks that learning is over."""
        self._callback.on_rollout_end()
        self._callback.on_training_end()
