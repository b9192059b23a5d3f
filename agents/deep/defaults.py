"""What None means in a deep option-critic's settings. That depends on the kind of task."""

from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from gym_options.agents.deep.encoders import fits_dqn_trunk, is_bounded_vector
from gym_options.agents.deep.spaces import parts_of
from gym_options.agents.option_inputs import OptionInputs

EVERY_AGENT = {"persistence": 0.0, "initial_termination": 0.5, "fourier_octaves": 0}
POSITION_SIZE, POSITION_OCTAVES = 4, 4
"""Options that see at most this many bounded numbers get this many octaves of Fourier features."""


@dataclass(frozen=True)
class Cooling:
    """A step size that is `rate` for half of each call of `learn`, and then falls to a twentieth.

    Large steps learn fast, but leave a policy that a last unlucky rollout may have spoiled.
    """

    rate: float

    def __call__(self, progress_remaining: float) -> float:
        return self.rate * min(max(2 * progress_remaining, 0.05), 1)


@dataclass(frozen=True)
class Defaults:
    """Values by the settings' names. Each field overrides those before it, where it applies."""

    usually: dict[str, Any]
    option_inputs: dict[str, Any] = field(default_factory=dict)
    box_actions: dict[str, Any] = field(default_factory=dict)
    large_images: dict[str, Any] = field(default_factory=dict)

    def for_task(
        self,
        observations: spaces.Space[Any],
        actions: spaces.Space[Any],
        *,
        option_inputs: Any,
        own_extractor: bool,
    ) -> dict[str, Any]:
        """Return the values for an agent with these spaces."""
        values = EVERY_AGENT | self.usually
        if option_inputs is not None:
            values |= self.option_inputs
            seen = parts_of(OptionInputs(option_inputs, observations).space).values()
            size = sum(spaces.flatdim(part) for part in seen if is_bounded_vector(part))
            if 0 < size <= POSITION_SIZE and not own_extractor:
                values["fourier_octaves"] = POSITION_OCTAVES
        if isinstance(actions, spaces.Box):
            values |= self.box_actions
        if any(map(fits_dqn_trunk, parts_of(observations).values())):
            values |= self.large_images
        return values
