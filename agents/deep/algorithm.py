"""What every deep agent adds to SB3: checked envs, safe files, and a normaliser that stays."""

import os
from collections import deque
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecNormalize,
    VecTransposeImage,
    is_vecenv_wrapped,
    unwrap_vec_normalize,
)

from gym_options._files import find_saved, read_header, replacing
from gym_options.agents.deep import foreign_code, migration, normalization
from gym_options.agents.deep.settings import Settings, check_names, setting_names
from gym_options.agents.deep.spaces import as_batch, check_observation_space
from gym_options.envs.vec_env import VecEnvAdapter

FORMAT_VERSION = 2


class DeepAlgorithm(Settings, BaseAlgorithm):
    """Comes before an SB3 algorithm among a class's bases."""

    transposes_images = False
    """Whether the env's own images have their channels last, so that SB3 moves them."""
    _saved_normalizer: VecNormalize | None = None

    @cached_property
    def notes(self) -> dict[str, Any]:
        """JSON values that are saved with the agent."""
        return {}

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        single = env.single_observation_space if isinstance(env, VectorEnv) else None
        check_observation_space(env.observation_space if single is None else single)
        env = VecEnvAdapter(env, dummy_steps=True) if isinstance(env, VectorEnv) else env
        return BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    @property
    def _has_dummy_steps(self) -> bool:
        """Whether the step after the end of an episode only restarts that copy of the env."""
        base = None if self.env is None else self.env.unwrapped
        return isinstance(base, VecEnvAdapter) and base.dummy_steps

    def _begin_setup(self) -> None:
        """Check settings that `load` has written past the checks, and take up its normaliser."""
        self._is_set_up = False
        for name in setting_names(type(self)) & vars(self).keys():
            setattr(self, name, vars(self)[name])
        self._keep_normalizing(vars(self).pop("_saved_normalizer", None))

    def _finish_setup(self) -> None:
        self._apply_settings()
        self._is_set_up = True

    def _apply_settings(self) -> None:
        self._setup_lr_schedule()
        self._stats_window_size = vars(self).get("stats_window_size", self._stats_window_size)
        if self.ep_info_buffer is not None and self.ep_success_buffer is not None:
            self.ep_info_buffer = deque(self.ep_info_buffer, self._stats_window_size)
            self.ep_success_buffer = deque(self.ep_success_buffer, self._stats_window_size)

    def _changed(self, name: str) -> None:
        self._is_set_up = False
        try:
            self._apply_settings()
            if name == "seed":
                self.set_random_seed(self.seed)
        finally:
            self._is_set_up = True

    def _keep_normalizing(self, normalizer: VecNormalize | None) -> None:
        """See the env through the statistics that the network was trained with."""
        if self.env is not None:
            self.transposes_images = is_vecenv_wrapped(self.env, VecTransposeImage)
        own = None if self.env is None else unwrap_vec_normalize(self.env)
        if normalizer is None or own is normalizer:
            return
        if own is not None:
            normalization.hand_over(normalizer, own)
            return
        self._vec_normalize_env = normalizer = normalization.unattached(normalizer)
        wrapped = normalization.normalized(self.env, normalizer)
        self.env = None if self.env is None else wrapped

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on in another env with the same spaces, under the normalisation so far.

        Args:
            env: one env, or a vector env with as many copies as before.
            force_reset: begin with new episodes.
        """
        before, wrapped = self._vec_normalize_env, self._wrap_env(env, self.verbose)
        if before is not None and unwrap_vec_normalize(wrapped) is None:
            wrapped = normalization.normalized(wrapped, normalization.unattached(before))
        super().set_env(wrapped, force_reset)
        self._keep_normalizing(before)

    def _as_seen(self, observations: Any) -> Any:
        """Return raw observations as `predict` takes them."""
        observations = as_batch(observations, self.observation_space)
        parts = normalization.standardisations(self._vec_normalize_env)
        return normalization.standardised(observations, parts)

    def _setup_learn(self, *arguments: Any, **named: Any) -> Any:
        foreign_code.check_schedules(vars(self))
        return super()._setup_learn(*arguments, **named)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_set_up"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Save to a zip file. If that fails, an earlier file of the same name stays whole.

        Args:
            path: a path, which gets `.zip` if it has no suffix, or an open binary file.
            exclude: names of further attributes to leave out.
            include: names of attributes to save that are usually left out.
        """
        self.saved_as = {
            "format": FORMAT_VERSION,
            "agent": [c.__name__ for c in type(self).__mro__],
            "notes": self.notes,
        }
        self._saved_normalizer = self._vec_normalize_env
        if not isinstance(path, str | os.PathLike):
            super().save(path, exclude, include)
            return
        target = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        with replacing(target) as scratch, scratch.open("wb") as file:
            super().save(file, exclude, include)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto"
    ) -> None:
        """Load the network and the optimiser, and nothing else.

        Args:
            load_path_or_dict: a saved model of any format, or what `get_parameters` returned.
            exact_match: demand every part that the agent has.
            device: where the tensors are read to.
        """
        source = load_path_or_dict
        if not isinstance(source, dict) and migration.is_format_1(source := find_saved(source)):
            source = migration.from_format_1(source)
        super().set_parameters(source, exact_match, device)

    @classmethod
    def load(
        cls,
        path: Any,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **settings: Any,
    ) -> Self:
        """Load a model. As with any SB3 file, it holds pickles: load only files that you trust.

        Args:
            path: a path, with or without `.zip`, or an open binary file.
            env: the env to go on learning in. A saved `VecNormalize` is put around it.
            device: where the network runs.
            custom_objects: values to use in place of saved ones, which are then not unpickled.
            print_system_info: print the versions that saved the file, and today's.
            force_reset: begin with new episodes.
            settings: any of the constructor's settings, in place of the saved ones.

        Returns:
            The model.
        """
        check_names(cls, settings)
        header = read_header(path := find_saved(path), cls.__name__, FORMAT_VERSION)
        if header["format"] == 1:
            path = migration.from_format_1(path)
        custom_objects = dict(custom_objects or {})
        custom_objects |= foreign_code.stand_ins(path, settings, replaced=custom_objects)
        env = maybe_make_env(env, verbose=0) if isinstance(env, str) else env
        model = super().load(path, env, device, custom_objects, print_system_info, force_reset)
        model._is_set_up = False
        for name, value in settings.items():
            model._check_change(name, vars(model).get(name), value)
            setattr(model, name, value)
        model._changed("seed" if "seed" in settings else "")
        return model
