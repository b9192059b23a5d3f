"""Atari through ale-py's native vector env, with checkpoints. It needs the `atari` extra."""

import contextlib
import csv
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from stable_baselines3.common.callbacks import BaseCallback

from gym_options import _checks as check
from gym_options._files import claim_folder, read_header, reserved_folder, write_csv
from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.experiments.training import CHECKPOINT_SECONDS, learn_with_checkpoints


def fast_in_bfloat16() -> bool:
    """Whether the default device computes in bfloat16. Elsewhere it is emulated, and slow."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(get_host_cpu_features().get("avx512bf16"))


AGENTS: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "OptionCritic": (
        OptionCritic,
        16,
        {
            "n_options": 4,
            "learning_rate": 4e-4,
            "n_steps": 64,
            "batch_size": 256,
            "n_epochs": 3,
            "gae_lambda": 0.95,
            "clip_range": 0.15,
            "ent_coef": 0.01,
            "option_ent_coef": 0.05,
            "vf_coef": 0.5,
            "bfloat16": fast_in_bfloat16(),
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
        raise ValueError(
            "Atari needs ale-py: install this package's atari extra, on Python 3.14"
        ) from None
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


class _Scores(BaseCallback):
    """Lists the step and the score of each game, after those of `path` up to the step `start`."""

    def __init__(self, path: Path, start: int) -> None:
        super().__init__()
        self.games: list[Any] = []
        if start and path.exists():
            with path.open(encoding="utf-8-sig") as file:
                rows = [(int(step), float(score)) for step, score in list(csv.reader(file))[1:]]
            self.games = [row for row in rows if row[0] <= start]

    def _on_step(self) -> bool:
        self.games += [
            (self.num_timesteps, x["episode"]["r"]) for x in self.locals["infos"] if "episode" in x
        ]
        return True


def _saved_n_envs(checkpoint: Path, given: int | None) -> int:
    """Return a checkpoint's number of envs, which sets the size of its batches."""
    read_header(checkpoint)
    with zipfile.ZipFile(checkpoint) as archive:
        saved = int(json.loads(archive.read("data"))["n_envs"])
    if given not in (None, saved):
        raise ValueError(f"{checkpoint} was trained on {saved} envs, not {given}; leave n_envs out")
    return saved


def train_atari(
    game: str,
    out: str | Path,
    total_timesteps: int = 10_000_000,
    agent: str = "OptionCritic",
    *,
    n_envs: int | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    seed: int = 0,
    progress_bar: bool = True,
    **settings: Any,
) -> Any:
    """Train, going on from `out/checkpoint.zip` if it is there. A signal to stop saves first.

    Args:
        game: a name such as "Pong".
        out: the folder for `checkpoint.zip` and `scores.csv`.
        total_timesteps: steps in all, those of the checkpoint included.
        agent: a key of `AGENTS`.
        n_envs: games played at once; by default, the checkpoint's number or the agent's usual one.
        checkpoint_seconds: the wall time between checkpoints.
        seed: fixes the run.
        progress_bar: show one.
        settings: replace those in `AGENTS`.

    Returns:
        The model.
    """
    kind, usual_envs, defaults = AGENTS[check.choice("agent", agent, AGENTS)]
    total = check.integer("total_timesteps", total_timesteps)
    check.positive("checkpoint_seconds", checkpoint_seconds)
    checkpoint, table = Path(out, "checkpoint.zip"), Path(out, "scores.csv")
    manifest = {
        "format": 1,
        "game": rom_name(game),
        "agent": agent,
        "seed": seed,
        "settings": repr(settings),
    }
    with reserved_folder(out), contextlib.ExitStack() as stack:
        if resumes := checkpoint.exists():
            claim_folder(out, "settings.json", manifest)
            n_envs = _saved_n_envs(checkpoint, n_envs)
        env = make_atari(game, usual_envs if n_envs is None else n_envs)
        stack.callback(env.close)
        if resumes:
            model = kind.load(checkpoint, env, device=settings.get("device", "auto"))
        else:
            try:
                model = kind("CnnPolicy", env, seed=seed, **{**defaults, **settings})
            except TypeError as error:
                raise ValueError(f"cannot make the agent: {error}") from None
            claim_folder(out, "settings.json", manifest)
        scores = _Scores(table, model.num_timesteps)

        def save() -> None:
            write_csv(table, ["step", "score"], scores.games)
            model.save(checkpoint)

        learn_with_checkpoints(
            model,
            max(total - model.num_timesteps, 0),
            save,
            checkpoint_seconds=checkpoint_seconds,
            callbacks=[scores],
            progress_bar=progress_bar,
        )
    return model
