"""Do options help on this task? An option-critic beside the two baselines that tell."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym

from gym_options import _checks as check
from gym_options.experiments.catalog import agent_class, make_agent
from gym_options.experiments.results import SweepResult
from gym_options.experiments.sweeps import sweep

STEPS, N_ENVS, EVALUATIONS = 100_000, 16, 20
AS_IN_PPO = (
    *("learning_rate", "n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "clip_range"),
    *("ent_coef", "vf_coef", "max_grad_norm", "target_kl"),
)
OF_SEVERAL_OPTIONS = "option_inputs", "consistency_coef"


def ppo_settings(ours: Any) -> dict[str, Any]:
    """Return those of an `OptionCritic`'s settings that stock PPO has too."""
    return {name: getattr(ours, name) for name in AS_IN_PPO}


def matched_ppo(env: Any, seed: int, **settings: Any) -> Any:
    """Make stock PPO with the settings of that `OptionCritic`, and with SB3's own normalisation."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.preprocessing import is_image_space
    from stable_baselines3.common.vec_env import VecNormalize

    from gym_options.agents.deep.encoders import fits_dqn_trunk
    from gym_options.agents.deep.spaces import parts_of

    ours = make_agent(agent_class("OptionCritic"), env, seed, settings)
    parts, shared = parts_of(ours.observation_space), ppo_settings(ours)
    boxes = [k for k, x in parts.items() if isinstance(x, gym.spaces.Box) and not fits_dqn_trunk(x)]
    if boxes and is_image_space(parts[boxes[0]]):
        shared["policy_kwargs"] = {"normalize_images": False}
    keys = None if None in parts else boxes or None
    normalised = VecNormalize(ours.env, norm_obs=bool(boxes), norm_obs_keys=keys, gamma=ours.gamma)
    return make_agent(PPO, normalised, seed, shared)


def compare(
    env: str | Callable[[], Any],
    total_timesteps: int = STEPS,
    seeds: int | Iterable[int] = 5,
    *,
    settings: Mapping[str, Any] | None = None,
    options: Any = None,
    **more: Any,
) -> SweepResult:
    """Train `OptionCritic` with options, the same with one option, and stock PPO, on equal steps.

    One option shows whether a gain is due to options, and not to the learner. PPO gets the same
    step size, batches and bonuses, and a `VecNormalize`. No agent is tuned for the task.

    Args:
        env: a Gymnasium id, a map file or a function that makes an env.
        total_timesteps: the primitive steps of each run.
        seeds: how many, or which.
        settings: those of `OptionCritic`, for all three. The flat agents see the whole
            observation, whatever `option_inputs` says.
        options: add `SMDPPPO` choosing among these: names such as "hallway+primitive", or a
            function from an env to its options.
        more: arguments of `sweep`. By default there are 16 envs, and 20 evaluations of 16 episodes.

    Returns:
        The sweep, for `plots.learning_curves` and `SweepResult.table`.
    """
    steps, several = check.integer("total_timesteps", total_timesteps), dict(settings or {})
    n = several["n_options"] = check.integer("n_options", several.get("n_options", 4), 2)
    flat = {k: x for k, x in several.items() if k not in OF_SEVERAL_OPTIONS} | {"n_options": 1}
    agents: dict[str, Any] = {
        f"{n} options": ("OptionCritic", several),
        "1 option": ("OptionCritic", flat),
        "PPO": (matched_ppo, flat),
    }
    more = {"n_envs": N_ENVS, "eval_every": -(-steps // EVALUATIONS), "eval_episodes": 16} | more
    if options is not None:
        rollout = max(512 // check.integer("n_envs", more["n_envs"]), 2)
        given = {"options": options, "n_steps": rollout, "gamma": several.get("gamma", 0.99)}
        agents["given options"] = "SMDPPPO", given
    return sweep(
        {name: kind for name, (kind, _) in agents.items()},
        env,
        {name: {key: [x] for key, x in own.items()} for name, (_, own) in agents.items()},
        seeds,
        total_timesteps=steps,
        **more,
    )
