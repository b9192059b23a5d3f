"""Atari through ale-py's native vector env, with checkpoints. It needs the `atari` extra."""

from __future__ import annotations

import csv
import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from gym_options import _checks as check
from gym_options._files import claim_folder, write_csv
from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.envs.vec_env import VecEnvAdapter

AGENTS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "OptionCritic": (
        OptionCritic,
        32,
        {
            "n_options": 4,
            "learning_rate": 2.5e-4,
            "n_steps": 64,
            "batch_size": 512,
            "gae_lambda": 0.95,
            "clip_range": 0.1,
            "ent_coef": 0.01,
        },
    ),
    "A2OC": (A2OC, 16, A2OC.PRESETS["thesis"]),
    "DQNOC": (DQNOC, 1, DQNOC.PRESETS["thesis"]),
}
"""Each agent's class, number of envs and settings."""


def rom_name(game: str) -> str:
    """Turn a name of Table 5.1, such as MsPacman, into ale-py's."""
    try:
        from ale_py import roms
    except ImportError:
        raise ValueError("Atari needs ale-py: install this package's atari extra") from None
    names = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    if (key := re.sub(r"^ale/|-v\d$|[\W_]", "", game.lower())) not in names:
        raise ValueError(f"unknown game {game!r}; give a name such as Pong, Seaquest or MsPacman")
    return str(names[key])


def make_atari(game: str, n_envs: int = 16) -> VecEnvAdapter:
    """Four stacked 84 x 84 frames, 4 frames a step. Agents get rewards' signs; logs get scores."""
    rom = rom_name(game)
    from ale_py import AtariVectorEnv

    env = AtariVectorEnv(
        rom, check.integer("n_envs", n_envs), autoreset_mode="SameStep", reward_clipping=False
    )
    return VecEnvAdapter(env, clip_rewards=True)


class _Checkpoints(BaseCallback):
    """Between rollouts, saves the model and the scores of all games so far."""

    def __init__(self, folder: Path, every: int, start: int) -> None:
        super().__init__()
        self.folder, self.every, self.saved_at = folder, every, start
        self.games: list[Any] = []
        if start and (folder / "scores.csv").exists():
            with (folder / "scores.csv").open(encoding="utf-8-sig") as file:
                rows = [(int(step), float(score)) for step, score in list(csv.reader(file))[1:]]
            self.games = [row for row in rows if row[0] <= start]

    def _on_step(self) -> bool:
        self.games += [
            (self.num_timesteps, x["episode"]["r"]) for x in self.locals["infos"] if "episode" in x
        ]
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self.saved_at >= self.every:
            self._on_training_end()

    def _on_training_end(self) -> None:
        self.saved_at = self.model.num_timesteps
        write_csv(self.folder / "scores.csv", ["step", "score"], self.games)
        self.model.save(self.folder / "checkpoint.zip")


def train_atari(
    game: str,
    out: str | Path,
    total_timesteps: int = 10_000_000,
    agent: str = "OptionCritic",
    *,
    n_envs: int | None = None,
    checkpoint_every: int = 250_000,
    seed: int = 0,
    progress_bar: bool = True,
    **settings: Any,
) -> Any:
    """Train until `total_timesteps`, going on from `out/checkpoint.zip` if it is there."""
    kind, usual_envs, defaults = AGENTS[check.choice("agent", agent, AGENTS)]
    total, every = (
        check.integer("total_timesteps", total_timesteps),
        check.integer("checkpoint_every", checkpoint_every),
    )
    env, checkpoint = make_atari(game, n_envs or usual_envs), Path(out) / "checkpoint.zip"
    try:
        model = kind("CnnPolicy", env, seed=seed, **{**defaults, **settings})
    except TypeError as error:
        raise ValueError(f"cannot make the agent: {error}") from None
    manifest = {
        "format": 1,
        "game": rom_name(game),
        "agent": agent,
        "seed": seed,
        "settings": repr(settings),
    }
    folder = claim_folder(out, "settings.json", manifest)
    if checkpoint.exists():
        del model
        model = kind.load(checkpoint, env, device=settings.get("device", "auto"))
    checkpoints = _Checkpoints(folder, every, model.num_timesteps)
    model.learn(
        max(total - model.num_timesteps, 0),
        checkpoints,
        reset_num_timesteps=False,
        progress_bar=progress_bar,
    )
    env.close()
    return model
