"""What `inspect` returns, for every option agent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Inspection(NamedTuple):
    """What an agent makes of some observations. `i` counts them, and `o` the options.

    An entry is None if the agent does not learn it.

    Attributes:
        q: `[i, o]`, each option's value, in reward units.
        beta: `[i, o]`, each option's probability of ending on arrival.
        mu: `[i, o]`, each option's probability of being chosen.
        policy: `[i, o, ...]`, each option's probabilities of the actions. For Box actions they are
            the means, for MultiBinary ones each bit's probability of 1, and for MultiDiscrete ones
            the parts' probabilities end to end.
        value: `[i]`, the value of choosing an option there, in reward units.
    """

    q: NDArray[np.float64] | None
    beta: NDArray[np.float64] | None
    mu: NDArray[np.float64]
    policy: NDArray[np.float64] | None
    value: NDArray[np.float64]
