"""The trained agents of a sweep. They travel and rest as the files that their `save` writes."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gym_options._files import replacing
from gym_options.experiments.catalog import agent_class
from gym_options.experiments.layers import derives_from

type Files = Mapping[str, bytes | Path]
"""One model's files, by their suffixes."""
NORMALISER = ".vecnormalize.pkl"


def files_of(agent: Any) -> dict[str, bytes]:
    """Save an agent, and the `VecNormalize` that a stock SB3 model's `save` leaves out."""
    with tempfile.TemporaryDirectory() as folder:
        agent.save(Path(folder, "model"))
        normaliser = getattr(agent, "get_vec_normalize_env", lambda: None)()
        if normaliser is not None and not derives_from(agent, "gym_options", "DeepAlgorithm"):
            normaliser.save(Path(folder, f"model{NORMALISER}"))
        return {x.name.removeprefix("model"): x.read_bytes() for x in Path(folder).iterdir()}


def write_model(folder: Path, agent: int, seed: int, files: Mapping[str, bytes]) -> None:
    """Put a model in a sweep's folder. `agent` is its place in the sweep's list."""
    for suffix, contents in files.items():
        with replacing(folder / "models" / f"{agent}-{seed}{suffix}") as scratch:
            scratch.write_bytes(contents)


def find_models(folder: Path, agent: int) -> dict[int, Any]:
    """Return the `Files` that `write_model` wrote, by seed."""
    found: dict[int, dict[str, Path]] = {}
    for path in folder.resolve().glob(f"models/{agent}-*"):
        seed, dot, suffix = path.name.partition("-")[2].partition(".")
        if seed.isdecimal():
            found.setdefault(int(seed), {})[dot + suffix] = path
    return found


class KeptModels(Mapping[int, Any]):
    """One agent's trained models, by seed. Each look-up loads a new copy, which has no env.

    Args:
        kind: their class, or its `module:name`.
        files: each seed's.
        settings: what `load` needs again, since the files cannot hold it.
    """

    def __init__(self, kind: Any, files: Mapping[int, Files], **settings: Any) -> None:
        self._kind, self._files, self._settings = kind, dict(sorted(files.items())), settings

    def load(self, seed: int, **settings: Any) -> Any:
        """Load a model.

        Args:
            seed: its run's.
            settings: for the agent's own `load`, such as `env`.

        Returns:
            The model.
        """
        if seed not in self:
            raise KeyError(f"no model of seed {seed!r} was kept; choose from {list(self)}")
        kind = agent_class(self._kind) if isinstance(self._kind, str) else self._kind
        files = {
            k: x.read_bytes() if isinstance(x, Path) else x for k, x in self._files[seed].items()
        }
        with tempfile.TemporaryDirectory() as folder:
            for suffix, contents in files.items():
                Path(folder, f"model{suffix}").write_bytes(contents)
            model = kind.load(Path(folder, "model"), **self._settings | settings)
        if NORMALISER in files and model.get_vec_normalize_env() is None:
            model._vec_normalize_env = pickle.loads(files[NORMALISER])
        return model

    def __getitem__(self, seed: int) -> Any:
        return self.load(seed)

    def __contains__(self, seed: object) -> bool:
        return seed in self._files

    def __iter__(self) -> Iterator[int]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"KeptModels(seeds={list(self)})"


class ModelsByAgent(dict[str, KeptModels]):
    """A sweep's kept models, which says why an agent has none."""

    def __missing__(self, agent: str) -> KeptModels:
        way_out = f"choose from {list(self)}" if self else "pass keep_models=True to the sweep"
        raise KeyError(f"no models of {agent!r} were kept; {way_out}")
