"""Moving a deep agent's learned options to a new agent on another task."""

import copy
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from gym_options.agents.deep import normalization
from gym_options.agents.deep.settings import check_names, setting_names
from gym_options.agents.deep.spaces import parts_of
from gym_options.agents.option_inputs import OptionInputs


def sibling(old: Any, env: Any, settings: dict[str, Any]) -> Any:
    """Return an untrained agent on `env`, with the settings of `old`, that its options fit."""
    kind = type(old)
    check_names(kind, settings)
    new = kind(policy=old.policy_class, env=env, device=old.device, _init_setup_model=False)
    _check_fits(old, new)
    kept = (setting_names(kind) | {"convolves", "initiation", "_halvings"}) & vars(old).keys()
    vars(new).update({name: copy.copy(vars(old)[name]) for name in kept})
    for name, value in settings.items():
        new._check_change(name, vars(new).get(name), value)
        setattr(new, name, value)
    _keep_normalization(old, new)
    new._setup_model()
    return new


def transferred(old: Any, env: Any, settings: dict[str, Any]) -> Any:
    """Return an agent on `env` with the settings and a copy of the options of `old`."""
    new = sibling(old, env, settings)
    source, target = old.policy.snapshot().network, new.policy.network
    for theirs, ours in zip(source.option_modules(), target.option_modules(), strict=True):
        ours.load_state_dict(theirs.state_dict())
    if source.log_std is not None:
        target.log_std.data.copy_(source.log_std)
    return new


def _check_fits(old: Any, new: Any) -> None:
    if new.action_space != old.action_space:
        raise ValueError(f"env has the actions {new.action_space}, not {old.action_space}")
    theirs, ours = (
        model.observation_space
        if old.option_inputs is None
        else OptionInputs(old.option_inputs, model.observation_space).space
        for model in (old, new)
    )

    def outline(space: spaces.Space[Any]) -> dict[Any, Any]:
        """A Box may have other bounds."""
        parts = parts_of(space).items()
        return {key: x.shape if isinstance(x, spaces.Box) else x for key, x in parts}

    if outline(ours) != outline(theirs):
        raise ValueError(
            f"the options see {theirs}, but env shows them {ours}"
            + ("; train with option_inputs to leave the rest free" * (old.option_inputs is None))
        )


def _keep_normalization(old: Any, new: Any) -> None:
    """Go on showing the options their inputs through the statistics that they learned under."""
    normalizer, own = old.get_vec_normalize_env(), new.get_vec_normalize_env()
    if own is not None and own.norm_obs:
        raise ValueError(
            "env's VecNormalize would change what the options see; pass env without it, and the "
            "new agent takes over any normalisation of the old one"
        )
    if normalizer is None or not normalizer.norm_obs:
        return
    if old.option_inputs is not None and isinstance(old.observation_space, spaces.Dict):
        keys = [key for key in old.option_inputs if key in normalizer.obs_rms]
        if not keys:
            return
        kept = VecNormalize(
            new.env, norm_obs_keys=keys, clip_obs=normalizer.clip_obs, epsilon=normalizer.epsilon
        )
        kept.obs_rms = {key: copy.deepcopy(normalizer.obs_rms[key]) for key in keys}
        new.env = kept
    else:
        new.env = normalization.normalized(new.env, kept := normalization.unattached(normalizer))
    kept.training = kept.norm_reward = False
    new._vec_normalize_env, new.observation_space = kept, new.env.observation_space
