"""From observations to the inputs of a network's first layer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import Tensor, nn

from gym_options import _checks as check
from gym_options.agents.deep.scaling import Standardise
from gym_options.agents.deep.spaces import parts_of

MAX_OCTAVES = 16
SMALLEST_FOR_DQN_TRUNK = 36
"""The DQN trunk's filters do not fit in an image with a shorter side."""


def is_picture(space: spaces.Space[Any]) -> bool:
    """Whether a space has the shape of an image, whatever its type and range."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def fits_dqn_trunk(space: spaces.Space[Any]) -> bool:
    """Whether a space is an image that the DQN trunk can take."""
    return is_picture(space) and sorted(space.shape or ())[1] >= SMALLEST_FOR_DQN_TRUNK


class ImageTrunk(BaseFeaturesExtractor):
    """The DQN trunk, or two 3 x 3 convolutions for an image that is too small for it.

    Args:
        observation_space: an image. Its channels are the first axis, or a shorter last one.
        features_dim: the size of the output; by default 512, or 128 for a small image.
        normalized_image: accepted as by SB3's `NatureCNN`. Any type and range will do.
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int | None = None,
        normalized_image: bool = True,
    ) -> None:
        large = fits_dqn_trunk(observation_space)
        super().__init__(observation_space, features_dim or (512 if large else 128))
        shape = observation_space.shape
        # SB3 has already moved the channels of the images that it knows.
        self.channels_last = shape[2] < shape[0] and not is_image_space(observation_space)
        shape = (shape[2], *shape[:2]) if self.channels_last else shape
        if min(shape[1:]) >= SMALLEST_FOR_DQN_TRUNK:
            dqn = NatureCNN(spaces.Box(0, 1, shape), self.features_dim, normalized_image=True)
            self.cnn, self.linear = dqn.cnn, dqn.linear
            return
        rows, columns = (-(-side // 8) for side in shape[1:])
        self.cnn = nn.Sequential(
            nn.Conv2d(shape[0], 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1, stride=(rows, columns)),
            nn.ReLU(),
            nn.Flatten(),
        )
        flat = self.cnn(torch.zeros(1, *shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(flat, self.features_dim), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        images = images.permute(0, 3, 1, 2) if self.channels_last else images
        features: Tensor = self.linear(
            self.cnn(images.contiguous(memory_format=torch.channels_last))
        )
        return features


def is_vector(space: spaces.Space[Any]) -> bool:
    """Whether a space is a Box with one axis."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def is_bounded_vector(space: spaces.Space[Any]) -> bool:
    """Whether a space is a vector with bounds on some entry, as `FourierFeatures` needs."""
    return is_vector(space) and bool(_inverse_ranges(space).any())


def _inverse_ranges(space: Any) -> Tensor:
    """Return 1 / (high - low) for each entry, or 0 where the bounds say nothing of its size."""
    ranges = torch.tensor(space.high.astype(float) - space.low)
    return ranges.reciprocal().where((ranges > 0) & (ranges < 1e9), 0).float()


def check_octaves(octaves: int, space: spaces.Space[Any], extractor_class: type | None) -> None:
    """Refuse `fourier_octaves` where they would have no effect."""
    if check.integer("fourier_octaves", octaves, 0, MAX_OCTAVES) and (
        extractor_class is not None or not any(map(is_vector, parts_of(space).values()))
    ):
        raise ValueError(
            "fourier_octaves needs a vector among the observations, and no "
            f"features_extractor_class; got {space}"
        )


class FourierFeatures(nn.Module):
    """sin and cos of π 2^k x / (high - low), for each entry x of a vector and each octave k.

    From coordinates alone, a small network is slow to tell neighbouring places apart.
    """

    frequencies: Tensor

    def __init__(self, space: spaces.Box, octaves: int) -> None:
        super().__init__()
        self.size = 2 * octaves * space.shape[0]
        self.register_buffer(
            "frequencies", torch.pi * _inverse_ranges(space)[:, None] * 2.0 ** torch.arange(octaves)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        angles = (vectors.unsqueeze(2) * self.frequencies).flatten(1)
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class Features(NamedTuple):
    """Rows of inputs, in which each one-hot part is kept as the position of its 1."""

    dense: Tensor | None
    hot: Tensor | None


class Encoder(nn.Module):
    """Lays the parts of an observation end to end: one-hot, through a trunk, or as they are.

    Args:
        space: the observations.
        extractor_class: the user's own extractor, which then does all of this.
        extractor_kwargs: its arguments, or those of `ImageTrunk` (`cnn_output_dim` in a Dict).
        convolve: take every Box of three axes for an image. Otherwise only uint8 images have a
            trunk, and outside a Dict only if they fit the DQN trunk.
        normalize_images: divide uint8 images by 255.
        standardise: standardise Box parts, except images that fit the DQN trunk.
        octaves: how many octaves of `FourierFeatures` go before each vector.

    Attributes:
        size: the length of a row with its one-hot parts written out.
        dense_columns: where the other parts are in such a row.
        in_bfloat16: whether to run the extractors in bfloat16.
    """

    offsets: Tensor

    def __init__(
        self,
        space: spaces.Space[Any],
        *,
        extractor_class: type[BaseFeaturesExtractor] | None,
        extractor_kwargs: dict[str, Any],
        convolve: bool,
        normalize_images: bool,
        standardise: bool,
        octaves: int = 0,
    ) -> None:
        super().__init__()
        self.space, self.normalize_images, self.in_bfloat16 = space, normalize_images, False
        self.keyed = isinstance(space, spaces.Dict)
        self.parts: dict[str, Any] = dict(space.spaces) if self.keyed else {"": space}  # type: ignore[attr-defined]
        self.in_bytes = [k for k, x in self.parts.items() if normalize_images and is_image_space(x)]
        # Modules go by the parts' positions, since a key may not be a valid name.
        self.standardisers = nn.ModuleDict(
            {
                str(i): Standardise(part.shape)
                for i, part in enumerate(self.parts.values())
                if standardise and isinstance(part, spaces.Box) and not fits_dqn_trunk(part)
            }
        )
        self.trunks, self.fourier = nn.ModuleDict(), nn.ModuleDict()
        self.extractor: BaseFeaturesExtractor | None = None
        self.dense_columns: list[int] = []
        self.size, offsets = 0, []
        if extractor_class is not None:
            self.extractor = extractor_class(space, **extractor_kwargs)
            self._add_dense(self.extractor.features_dim)
        for i, part in enumerate(self.parts.values() if self.extractor is None else ()):
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                for n in np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec):
                    offsets.append(self.size)
                    self.size += int(n)
            elif is_picture(part) and (
                convolve or (is_image_space(part) and (self.keyed or fits_dqn_trunk(part)))
            ):
                self.trunks[str(i)] = trunk = self._trunk(part, extractor_kwargs)
                self._add_dense(trunk.features_dim)
            else:
                if octaves and is_vector(part):
                    self.fourier[str(i)] = waves = FourierFeatures(part, octaves)
                    self._add_dense(waves.size)
                self._add_dense(spaces.flatdim(part))
        if extractor_kwargs and self.extractor is None and not self.trunks:
            raise ValueError(
                f"features_extractor_kwargs {extractor_kwargs} need images or a "
                "features_extractor_class"
            )
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.int64), persistent=False)
        self.n_hot = len(offsets)
        self._is_hot = [
            isinstance(part, spaces.Discrete | spaces.MultiDiscrete) for part in self.parts.values()
        ]
        self._standardisers = [dict(self.standardisers).get(str(i)) for i in range(len(self.parts))]
        self._fourier: list[Any] = [dict(self.fourier).get(str(i)) for i in range(len(self.parts))]

    def _add_dense(self, size: int) -> None:
        self.dense_columns += range(self.size, self.size + size)
        self.size += size

    def _trunk(self, image: spaces.Box, settings: dict[str, Any]) -> ImageTrunk:
        if not self.keyed:
            return ImageTrunk(image, **settings)
        settings = dict(settings)
        return ImageTrunk(image, settings.pop("cnn_output_dim", 256), **settings)

    @property
    def has_extractor(self) -> bool:
        """Whether any part goes through layers of its own."""
        return self.extractor is not None or len(self.trunks) > 0

    def _numbers(self, key: str, part: Tensor) -> Tensor:
        if key not in self.in_bytes:
            return part.float()
        # Reordering the channels is cheaper while they are bytes.
        return part.contiguous(memory_format=torch.channels_last) / 255

    def update(self, observations: Any) -> None:
        """Let the standardisation follow a batch of observations."""
        for key, standardiser in zip(self.parts, self._standardisers, strict=True):
            if isinstance(standardiser, Standardise):
                part = observations[key] if self.keyed else observations
                standardiser.update(self._numbers(key, part))

    def _extract(self, extractor: nn.Module, inputs: Any) -> Tensor:
        with torch.autocast(self.offsets.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            features: Tensor = extractor(inputs)
        return features.float()

    def forward(self, observations: Any) -> Features:
        if self.extractor is not None:
            return Features(self._extract(self.extractor, self._preprocessed(observations)), None)
        dense, hot = [], []
        for i, key in enumerate(self.parts):
            part = observations[key] if self.keyed else observations
            if self._is_hot[i]:
                hot.append(part.reshape(part.shape[0], -1).long())
                continue
            part = self._numbers(key, part)
            if self._fourier[i] is not None:
                dense.append(self._fourier[i](part))
            if (standardiser := self._standardisers[i]) is not None:
                part = standardiser(part)
            if part.dim() == 4 and str(i) in self.trunks:
                part = self._extract(self.trunks[str(i)], part)
            dense.append(part if part.dim() == 2 else part.reshape(part.shape[0], -1))
        positions = _joined(hot)
        if positions is not None and (self.n_hot > 1 or dense):
            positions = positions + self.offsets
        return Features(_joined(dense), positions)

    def _preprocessed(self, observations: Any) -> Any:
        """What SB3 gives to an extractor, standardised if that was asked for."""
        inputs: Any = preprocess_obs(observations, self.space, self.normalize_images)
        parts = inputs if self.keyed else {"": inputs}
        for key, standardiser in zip(self.parts, self._standardisers, strict=True):
            if standardiser is not None:
                parts[key] = standardiser(parts[key])
        return parts if self.keyed else parts[""]


def _joined(parts: list[Tensor]) -> Tensor | None:
    return None if not parts else parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class EmbeddingLinear(nn.Module):
    """A linear layer on `Features`. A one-hot part looks its row up, whatever the rows' number.

    `weight[input, output]` is the transpose of an `nn.Linear`'s.
    """

    dense_columns: Tensor

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(encoder.size, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        columns = torch.tensor(encoder.dense_columns, dtype=torch.int64)
        # A lone index is a table, which learns best from small entries. Several parts must start
        # large enough to reach the activation's bend, or their interactions are slow to appear.
        n_parts = encoder.n_hot + bool(encoder.dense_columns)
        nn.init.normal_(self.weight, std=0.3 if n_parts == 1 else n_parts**-0.5)
        self.weight.data[columns] *= (2 / max(len(columns), 1)) ** 0.5
        self.register_buffer("dense_columns", columns, persistent=False)

    def forward(self, features: Features) -> Tensor:
        dense, hot = features
        assert hot is not None
        rows = self.weight.index_select(0, hot.flatten())
        if hot.shape[1] > 1:
            rows = rows.unflatten(0, (-1, hot.shape[1])).sum(1)
        if dense is not None:
            rows = rows + dense @ self.weight.index_select(0, self.dense_columns)
        return rows + self.bias


class DictTrunks(BaseFeaturesExtractor):
    """SB3's extractor for a Dict, with an `ImageTrunk` for each image, however small."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        cnn_output_dim: int = 256,
        normalized_image: bool = True,
    ) -> None:
        parts = observation_space.spaces
        sizes = [cnn_output_dim if is_picture(x) else spaces.flatdim(x) for x in parts.values()]
        super().__init__(observation_space, sum(sizes))
        self.extractors = nn.ModuleDict(
            {
                key: ImageTrunk(part, cnn_output_dim) if is_picture(part) else nn.Flatten()  # type: ignore[arg-type]
                for key, part in parts.items()
            }
        )

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return torch.cat([layer(observations[key]) for key, layer in self.extractors.items()], 1)
