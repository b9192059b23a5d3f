"""SB3 callbacks for agents that run in chunks. Importing this loads SB3, and so torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common import callbacks

if TYPE_CHECKING:
    from gym_options.agents.core.agent import Agent


def _leaves(callback: Any) -> list[Any]:
    if type(callback) is callbacks.CallbackList:
        return [callback, *(leaf for child in callback.callbacks for leaf in _leaves(child))]
    return [callback]


def _period(callback: Any) -> int:
    """Every how many calls a callback acts. Unless we know better, at each."""
    if type(callback)._on_step is callbacks.EvalCallback._on_step:
        return int(callback.eval_freq) if callback.eval_freq > 0 else 2**62
    if type(callback)._on_step is callbacks.CheckpointCallback._on_step:
        return int(callback.save_freq)
    return 2**62 if type(callback) is callbacks.CallbackList else 1


class Callbacks:
    """Makes one call stand for one step, and skips the calls in which nothing would happen."""

    def __init__(self, agent: Agent, callback: Any, total_timesteps: int | None) -> None:
        if isinstance(callback, list):
            callback = callbacks.CallbackList(callback)
        elif not isinstance(callback, callbacks.BaseCallback):
            if not callable(callback):
                raise ValueError(
                    f"callback must be an SB3 callback, a list or a function, got {callback!r}"
                )
            callback = callbacks.ConvertCallback(callback)
        self.agent, self.callback, self.leaves = agent, callback, _leaves(callback)
        callback.init_callback(agent)
        callback.on_training_start({"self": agent, "total_timesteps": total_timesteps}, {})
        callback.on_rollout_start()

    def due(self) -> int:
        """Return the steps until some callback acts."""
        return min((period := _period(leaf)) - leaf.n_calls % period for leaf in self.leaves)

    def after(
        self, steps: int, observation: Any, reward: float, done: bool, info: dict[str, Any]
    ) -> bool:
        """Report `steps` steps, and the last one's outcome; return whether to go on."""
        for leaf in self.leaves:
            leaf.n_calls += steps - 1
        if done:
            info = {**info, "episode": self.agent._last_episode()}
        outcome = {
            "new_obs": np.array([observation]),
            "rewards": np.array([reward]),
            "dones": np.array([done]),
        }
        self.callback.update_locals({**outcome, "infos": [info]})
        return bool(self.callback.on_step())

    def close(self) -> None:
        self.callback.on_rollout_end()
        self.callback.on_training_end()
