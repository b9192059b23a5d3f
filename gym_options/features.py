"""Features for linear learners. `features(obs)` is dense; `features.active(obs)` is sparse."""

import copy
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_options import _checks as check
from gym_options._encoding import Bumps, Floats, Ints, Table, Tiles, encode_one
from gym_options._purity import Reads

__all__ = [
    "RBF",
    "Features",
    "OneHot",
    "TableFeatures",
    "TileCoding",
    "as_features",
    "robot_features",
]

MAX_FEATURES = 2**26


def _fixed(spec: Any) -> Any:
    """Return a spec whose arrays can be neither edited nor resized."""
    return spec._make(check.frozen(x) if isinstance(x, np.ndarray) else x for x in spec)


DENSE = _fixed(Bumps(np.zeros((0, 5)), 1.0))
"""The spec of features that are the observation's own entries."""


class Features:
    """The base of the feature maps.

    Attributes:
        n_features: the length of a dense vector.
        squared_norm: a typical |phi|^2. Learners divide their step sizes by it.
        bounds: the least and greatest value of a feature.
        spec: the arrays that the kernels read.
        room: how long the kernels' output arrays must be.
        arguments: what makes the same features again, for saving.
    """

    n_features: int = check.set_once()
    squared_norm: float
    bounds: tuple[float, float] = (0.0, 1.0)
    spec: Any = check.set_once()
    room: int = check.set_once()
    arguments: dict[str, Any]
    input_size: int = check.set_once()
    """The length of an observation that is a vector."""

    def prepare(self, observation: Any) -> Any:
        """Check an observation.

        Args:
            observation: a single one.

        Returns:
            The observation as the kernels take it.
        """
        x = np.array(observation, dtype=np.float64).reshape(-1)
        if len(x) != self.input_size or not math.isfinite(sum(x.tolist())):
            raise ValueError(f"features need {self.input_size} finite numbers, got {observation!r}")
        return x

    def check_fits(self, space: gym.Space[Any]) -> None:
        """Raise a ValueError unless these features take an env's observations.

        Args:
            space: its observation space.
        """
        if not isinstance(space, gym.spaces.Box) or space.low.size != self.input_size:
            raise ValueError(f"features take {self.input_size} numbers, but env observes {space}")

    def active(self, observation: Any) -> tuple[Ints, Floats]:
        """Return the indices and values of the non-zero features.

        Args:
            observation: a single one.
        """
        indices, values = np.empty(self.room, dtype=np.int64), np.empty(self.room)
        count = encode_one(self.spec, self.prepare(observation), indices, values)
        return indices[:count], values[:count]

    def __call__(self, observation: Any) -> Floats:
        indices, values = self.active(observation)
        dense = np.zeros(self.n_features)
        dense[indices] = values
        return dense


class TableFeatures(Features):
    """Any features of numbered states.

    Args:
        table: `[s, k]`, the features of each state.
        first_state: the state of the first row.
    """

    n_states: int = check.set_once()

    def __init__(self, table: ArrayLike, first_state: int = 0) -> None:
        dense = check.array("features", table, (None, None))
        if not dense.any():
            raise ValueError("features must have an entry that is not zero")
        self.arguments = {"table": dense, "first_state": int(first_state)}
        self.bounds = min(dense.min(), 0), dense.max()
        indptr = np.append(0, np.count_nonzero(dense, axis=1).cumsum())
        self._set_rows(
            Table(indptr, dense.nonzero()[1].copy(), dense[dense != 0]), dense.shape[1], first_state
        )

    def _set_rows(self, spec: Table, n_features: int, first_state: int) -> None:
        self.spec, self.n_features, self.first_state = _fixed(spec), n_features, int(first_state)
        self.n_states, self.room = len(spec.indptr) - 1, int(np.diff(spec.indptr).max())
        self.squared_norm = float(np.diff(np.append(0, np.cumsum(spec.data**2))[spec.indptr]).max())

    def prepare(self, observation: Any) -> int:
        first, state = self.first_state, np.asarray(observation)[()]
        return (
            check.integer("the state given to features", state, first, first + self.n_states - 1)
            - first
        )

    def check_fits(self, space: gym.Space[Any]) -> None:
        if not isinstance(space, gym.spaces.Discrete) or (space.n, space.start) != (
            self.n_states,
            self.first_state,
        ):
            raise ValueError(f"features are for {self.n_states} states, but env observes {space}")


class OneHot(TableFeatures):
    """One feature for each state.

    Args:
        n: the number of states, or their Discrete space.
        first_state: the lowest state.
    """

    def __init__(self, n: int | gym.spaces.Discrete[Any], first_state: int = 0) -> None:
        if isinstance(n, gym.spaces.Discrete):
            first_state, n = int(n.start), int(n.n)
        n = check.integer("n", n, 1, MAX_FEATURES)
        self.arguments = {"n": n, "first_state": int(first_state)}
        self._set_rows(Table(np.arange(n + 1), np.arange(n), np.ones(n)), n, first_state)


def _box(low: Any, high: Any) -> tuple[Floats, Floats]:
    if isinstance(low, gym.spaces.Box):
        low, high = low.low.ravel(), low.high.ravel()
    low = check.array("low", low, (None,))
    high = check.array("high", high, low.shape)
    if not len(low) or (high <= low).any():
        raise ValueError(f"high must exceed low on every axis, got {low} and {high}")
    return low, high


def _each_axis(name: str, value: Any, n_axes: int, low: float) -> Floats:
    return check.array(
        name, np.full(n_axes, value) if np.ndim(value) == 0 else value, (n_axes,), low
    )


class TileCoding(Features):
    """Offset grids over a range, with a feature for each tile.

    Observations outside the range count as its edge.

    Args:
        low, high: the range; or a Box space as `low`.
        tiles: how many along an axis; one number, or one for each axis.
        n_tilings: how many grids, and so how many features are 1 at a time.

    Example:
        >>> features = TileCoding([0, 0], [1, 1], tiles=4, n_tilings=2)
        >>> features.n_features, int(features([0.3, 0.6]).sum())
        (50, 2)
    """

    def __init__(self, low: Any, high: Any = None, tiles: Any = 8, n_tilings: int = 8) -> None:
        low, high = _box(low, high)
        counts = np.floor(_each_axis("tiles", tiles, len(low), 1))
        n = check.integer("n_tilings", n_tilings, 1, 4096)
        size = n * math.prod(int(count) + 1 for count in counts)
        self.n_features = check.integer("the number of features", size, 1, MAX_FEATURES)
        self.arguments = {"low": low, "high": high, "tiles": counts, "n_tilings": n}
        # Offsets by the odd numbers avoid diagonal artefacts (Sutton and Barto, 2018, 9.5.4).
        offsets = np.outer(np.arange(n), 2 * np.arange(len(low)) + 1) % n / n
        self.spec = _fixed(Tiles(np.column_stack([low, counts / (high - low), counts]), offsets))
        self.input_size, self.room, self.squared_norm = len(low), n, float(n)


class RBF(Features):
    """Gaussian bumps exp(-sum_d (x_d - u_d)^2 / (2 variance_d)) on a grid, zero below `threshold`.

    Args:
        low, high: the range, or a Box space. Each axis has a centre in the middle of each of
            some equal parts.
        centres: how many parts; one number, or one for each axis.
        variance: by default the squared spacing.
        threshold: lower values count as zero, which keeps the features sparse.
        periodic: axes that wrap around. Their first centre is at `low`.
        passthrough: this many further entries of the observation are the first features.
    """

    def __init__(
        self,
        low: Any,
        high: Any = None,
        centres: Any = 10,
        variance: Any = None,
        threshold: float = 0.1,
        periodic: Any = False,
        passthrough: int = 0,
    ) -> None:
        low, high = _box(low, high)
        counts = np.floor(_each_axis("centres", centres, len(low), 1))
        spacing, wraps = (high - low) / counts, _each_axis("periodic", periodic, len(low), 0) > 0
        variance = _each_axis(
            "variance", spacing**2 if variance is None else variance, len(low), 1e-100
        )
        threshold = check.number("threshold", threshold, 1e-100, 1)
        extra = check.integer("passthrough", passthrough, 0)
        size = extra + math.prod(map(int, counts))
        self.n_features = check.integer("the number of features", size, 1, MAX_FEATURES)
        self.arguments = {"low": low, "high": high, "centres": counts, "variance": variance}
        self.arguments |= {"threshold": threshold, "periodic": wraps, "passthrough": extra}
        first = np.where(wraps, low, low + spacing / 2)
        axes = np.column_stack([first, spacing, counts, 1 / variance, wraps])
        self.spec = _fixed(Bumps(axes, threshold))
        reach = np.sqrt(-2 * math.log(threshold) * variance) / spacing
        self.room = 2 * int(np.minimum(2 * reach + 2, counts).prod()) + extra + 2
        self.input_size = len(low) + extra
        self.squared_norm = float(
            np.clip(np.sqrt(np.pi * variance) / spacing, 1, counts).prod()
        ) + (extra > 0)
        if extra:
            self.bounds = (-math.inf, math.inf)


def robot_features(width: int = 10, height: int = 10) -> RBF:
    """Return the features of Kumar and Precup for `ColoredRooms-v0`: 1204 on its own floor.

    They are the 4 colour bits, then a bump for each unit of floor and each 30 degrees.

    Args:
        width, height: the floor's size in cells.

    Returns:
        The features.
    """
    variance = [1.2, 1.2, 30 * math.radians(1) ** 2]
    features = RBF(
        [0, 0, 0], [width, height, 2 * math.pi], [width, height, 12], variance, 0.1, [0, 0, 1], 4
    )
    features.bounds = (0.0, 1.0)
    return features


class FunctionFeatures(Features):
    """A callable from an observation to a dense vector. Learners then step the env in Python."""

    bounds = (-math.inf, math.inf)

    def __init__(self, function: Callable[[Any], Any], space: gym.Space[Any]) -> None:
        space = copy.deepcopy(space)
        space.seed(0)
        probes = check.array(
            "features", [function(space.sample()) for _ in range(16)], (None, None)
        )
        self.function, self.spec = function, DENSE
        self.n_features = self.input_size = check.integer("the number of features", probes.shape[1])
        self.room, self.squared_norm = (
            self.n_features + 1,
            float((probes**2).sum(axis=1).max()) or 1.0,
        )

    def prepare(self, observation: Any) -> NDArray[Any]:
        return np.asarray(super().prepare(self.function(observation)))

    def check_fits(self, space: gym.Space[Any]) -> None:
        """Any space fits."""


class StateFunctionFeatures(Features):
    """A callable of a Discrete observation. `prepare` calls it anew, and rewrites the state's row.

    Args:
        function: from an observation to a dense vector.
        first: its values when first called, which set the scale of the step sizes.
        pure: whether it is known to read plain data alone, so that `first` shows its bounds too.
    """

    first: TableFeatures = check.set_once()

    def __init__(self, function: Callable[[Any], Any], first: TableFeatures, pure: bool) -> None:
        self.function, self.first = function, first
        self.n_features = self.room = k = first.n_features
        self.squared_norm = first.squared_norm
        self.bounds = first.bounds if pure else (-math.inf, math.inf)
        n = first.n_states
        indptr, indices = k * np.arange(n + 1), np.tile(np.arange(k), n)
        self.spec = Table(check.frozen(indptr), check.frozen(indices), np.zeros(n * k))

    def prepare(self, observation: Any) -> int:
        state, k = self.first.prepare(observation), self.n_features
        row = self.function(state + self.first.first_state)
        self.spec.data[state * k : (state + 1) * k] = check.array("features", row, (k,))
        return state

    def active(self, observation: Any) -> tuple[Ints, Floats]:
        indices, values = super().active(observation)
        return indices[values != 0], values[values != 0]

    def check_fits(self, space: gym.Space[Any]) -> None:
        self.first.check_fits(space)


def _of_states(function: Callable[[Any], Any], space: gym.spaces.Discrete[Any]) -> Features:
    """Freeze a callable into a table only if it must give the same vectors for ever."""
    reads, states = Reads(function), range(int(space.start), int(space.start + space.n))
    width = np.size(function(states[0]))
    check.fits_in_memory("the table of features", len(states), width)
    table = TableFeatures([function(s) for s in states], states.start)
    if reads.constant:
        return table
    pure = reads.doubt is None and not reads.watches.changed()
    return StateFunctionFeatures(function, table, pure)


def as_features(features: Any, space: gym.Space[Any]) -> Features:
    """Check features against a space, in any of the forms that agents take.

    Args:
        features: `Features`, a table `[s, k]`, or a callable from an observation to a vector.
        space: the observation space.

    Returns:
        The features. A callable is called at each observation, unless it is known to be constant.
    """
    if isinstance(features, Features):
        checked = features
    elif not callable(features):
        checked = TableFeatures(features, getattr(space, "start", 0))
    elif isinstance(space, gym.spaces.Discrete):
        checked = _of_states(features, space)
    else:
        checked = FunctionFeatures(features, space)
    checked.check_fits(space)
    return checked
