"""Opening deep agents' files of format 1: models, weights, policies and replay buffers."""

import io
import json
import pickle
import re
import zipfile
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import open_path
from torch import Tensor, nn

from gym_options.agents.deep.encoders import EmbeddingLinear
from gym_options.agents.deep.scaling import ValueScale


def is_format_1(path: Any) -> bool:
    """Whether a path or an open file holds a model of format 1."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data")) if "data" in archive.namelist() else {}
    return bool(data.get("saved_as", {}).get("format") == 1)


def from_format_1(path: Any) -> io.BytesIO:
    """Return a model's file with today's settings. `accept_format_1` does the weights."""
    result = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(result, "w") as new:
        data = json.loads(old.read("data"))
        statistics = {key: data.pop(f"_advantage_{key}", 0.0) for key in ("spread", "mean")}
        for name in old.namelist():
            content = old.read(name)
            if name == "data":
                content = json.dumps(_settings(data)).encode()
            elif name == "policy.pth" and "n_options" in data:
                weights = torch.load(io.BytesIO(content), "cpu", weights_only=True)
                for key, value in statistics.items():
                    weights[f"network.advantage_scale.{key}"] = torch.tensor(float(value))
                torch.save(weights, file := io.BytesIO())
                content = file.getvalue()
            new.writestr(name, content)
        if "smdp" in data:
            torch.save(ValueScale().state_dict(), file := io.BytesIO())
            new.writestr("value_scale.pth", file.getvalue())
    result.seek(0)
    return result


def _settings(data: dict[str, Any]) -> dict[str, Any]:
    data = dict(data)
    data["stats_window_size"] = data["_stats_window_size"]
    if schedule := data.pop("_exploration", None):  # Its fields stand beside its pickle.
        data["exploration_initial_eps"] = schedule["initial"]
        data["exploration_final_eps"] = schedule["final"]
        data["exploration_fraction"] = schedule["fraction"]
        if schedule["steps"] is not None:
            data["first_run_steps"] = schedule["steps"] / (schedule["fraction"] or 1)
    if "smdp" in data:
        data.pop("replay_buffer_class", None)
        data.pop("rollout_buffer_class", None)
        data.pop("_rng", None)
        data.pop("_sees_wrapper", None)
        return data | {"spreads_small_images": False}
    data.pop("_moments")
    data |= {"convolves": False, "normalize_observations": False, "sharing": 0.0}
    data |= {"persistence": 0.0, "initial_termination": 0.5}
    if "_given_n_steps" in data:
        data["n_steps"] = data.pop("_given_n_steps")
    if "train_freq" in data:
        data["n_steps"] = 1
    data["_restarting"] = [False] * data["n_envs"]
    return data


def accept_format_1(policy: Any) -> None:
    """Let an `OptionCriticPolicy` and its optimiser load the state of format 1.

    Stock PPO loads such a policy without calling this library, so the hooks are on the two objects.
    """
    policy.register_load_state_dict_pre_hook(_migrate_weights)
    policy.optimizer.register_load_state_dict_pre_hook(_migrate_optimizer)


def _migrate_weights(policy: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    network, prefix = policy.network, f"{prefix}network."
    if (standardisation := state.pop(f"{prefix}_extra_state", None)) is None:
        return
    parts = {key: i for i, key in enumerate(network.encoder.parts)}

    def renamed(key: str) -> str:
        if network.encoder.extractor is not None:
            return f"encoder.extractor.{key}"
        keyed = re.fullmatch(r"extractors\.([^.]+)\.(.*)", key)
        return (
            f"encoder.trunks.{parts[keyed[1]]}.{keyed[2]}" if keyed else f"encoder.trunks.0.{key}"
        )

    for key in [key for key in state if key.startswith(f"{prefix}extractor.")]:
        state[prefix + renamed(key.removeprefix(f"{prefix}extractor."))] = state.pop(key)
    transposed = []
    for name in ("actor", "critic"):
        if isinstance(layer := network.get_submodule(name)[0], EmbeddingLinear):
            state[f"{prefix}{name}.0.weight"] = state[f"{prefix}{name}.0.weight"].T
            transposed.append(layer.weight)
    if policy.optimizer is not None:
        policy.optimizer.transposed_in_file = transposed

    shift, scale = standardisation.tolist()
    known = {
        "value_scale.shift": shift,
        "value_scale.scale": scale,
        "value_scale.moments.count": 0.0 if (shift, scale) == (0, 1) else ValueScale.MEMORY,
        "value_scale.moments.mean": [shift, 0.0],
        "value_scale.moments.variance": [scale**2, 0.0],
        "advantage_scale.spread": 0.0,
        "advantage_scale.mean": 0.0,
    }
    for name, value in known.items():
        state.setdefault(prefix + name, torch.tensor(value, dtype=torch.float32))


def _migrate_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Transpose the moments of the weights that `_migrate_weights` has just transposed."""
    transposed: list[nn.Parameter] = vars(optimizer).pop("transposed_in_file", [])
    saved["state"] = dict(saved["state"])
    for i, parameter in enumerate(optimizer.param_groups[0]["params"]):
        if i in saved["state"] and any(parameter is weight for weight in transposed):
            saved["state"][i] = {
                name: x.T.contiguous() if isinstance(x, Tensor) and x.dim() == 2 else x
                for name, x in saved["state"][i].items()
            }


class _Format1Buffer(ReplayBuffer):
    """`SMDPDQN`'s buffer, in which an action also held the number of its env."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.actions = np.mod(self.actions, state["masks"].shape[2])


class _Format1DictBuffer(_Format1Buffer, DictReplayBuffer):
    """The same for Dict observations."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "gym_options.agents.deep.smdp_dqn":
            return _Format1DictBuffer if "Dict" in name else _Format1Buffer
        return super().find_class(module, name)


def load_replay_buffer(path: Any) -> ReplayBuffer:
    """Unpickle a replay buffer of any format, from a path or an open file."""
    file = open_path(path, "r", suffix="pkl")
    try:
        buffer = _Unpickler(file).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is damaged or is not a replay buffer: {error}") from None
    finally:
        if file is not path:
            file.close()
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"{path} holds a {type(buffer).__name__}, not a replay buffer")
    return buffer
