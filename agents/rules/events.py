"""What a driver tells a rule, and what a rule may tell the driver."""

START, STEP, TERMINATED, TRUNCATED = range(4)
"""What led to an observation. The action that follows the last two is not taken."""

HUGE = 1e100


class Diverged(ArithmeticError):
    """An error or a value is NaN or beyond `HUGE`."""


def bounded(value: float) -> float:
    """Return a value that is about to be learned from, or stop before any weight is spoiled."""
    if not abs(value) < HUGE:
        raise Diverged
    return value
