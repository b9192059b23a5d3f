"""λ-returns against sums worked out by hand."""

import pytest
import torch

from gym_options.agents.deep import returns

GAMMA, COST = 0.5, 2.0
# Rows 0 to 3 are steps, row 4 is what the last arrived in, and row 5 is where a time limit struck.
Q = torch.tensor([[1.0, 2], [3, 4], [5, 6], [7, 8], [9, 10], [11, 12]])
U = 10 * Q


def steps(end=None):
    """One env. Option 0 runs for two steps, then option 1. `end` is what befalls step 1."""
    next_row = torch.tensor([1, 5 if end == "truncated" else 2, 3, 4])
    return returns.Steps(
        action=None,
        last_option=None,
        option=torch.tensor([0, 0, 1, 1]),
        switched=torch.tensor([True, False, True, False]),
        reward=torch.tensor([1.0, 2, 3, 4]),
        next_row=next_row,
        discount=GAMMA * torch.tensor([1, end != "terminated", 1, 1]),
        goes_on=torch.tensor([True, end is None, True, False]),
        n_envs=1,
    )


def test_arrival_values():
    u = returns.arrival_values(
        q=torch.tensor([[1.0, 3]]), beta=torch.tensor([[1, 0.5]]), value=torch.tensor([2.0]), cost=1
    )
    assert u.tolist() == [[1, 2]]  # V - η, and halfway between that and Q.


@pytest.mark.parametrize(
    ("end", "trace", "expected"),
    [
        # δ = 1 + 15 - 1, 2 + 25 - 3, 3 + 40 - 6 and 4 + 50 - 8.
        (None, 0, [15, 24, 37, 46]),
        (None, 0.5, [15 + 36.125 / 4, 24 + 48.5 / 4, 37 + 46 / 4, 46]),
        (None, 1, [15 + 54 / 2, 24 + 60 / 2, 37 + 46 / 2, 46]),
        ("terminated", 1, [15 - 1 / 2, 2 - 3, 60, 46]),
        ("truncated", 1, [15 + 54 / 2, 2 + 55 - 3, 60, 46]),
    ],
)
def test_intra_option_errors(end, trace, expected):
    assert returns.intra_option_errors(steps(end), q=Q, u=U, trace=trace).tolist() == expected


@pytest.mark.parametrize(
    ("end", "targets"),
    [
        # The first option's return stops at the switch, at Q(s', o') - η = 6 - 2.
        (None, [1 + 4 / 2, 2 + 4 / 2, 3 + 54 / 2, 4 + 100 / 2]),
        ("terminated", [1 + 2 / 2, 2, 30, 54]),
        ("truncated", [1 + 57 / 2, 2 + 110 / 2, 30, 54]),
    ],
)
def test_augmented_returns_end_with_the_option(end, targets):
    errors = returns.augmented_errors(steps(end), q=Q, u=U, trace=1, cost=COST)
    assert (errors + torch.tensor([1, 3, 6, 8])).tolist() == targets


def test_all_option_errors():
    beta, mu = torch.full((6, 2), 0.5), torch.tensor([[0.25, 0.75]] * 6)
    weight = torch.tensor([[1, 0.5], [1, 0.5], [0.5, 1], [0.5, 1]])
    errors = returns.all_option_errors(steps(), q=Q, u=U, beta=beta, mu=mu, weight=weight, trace=1)
    assert errors[3].tolist() == [4 + 45 - 7, 46]
    chosen = 0.25 * 21 + 0.75 * 46
    assert errors[2].tolist() == [3 + 35 - 5 + (21 + chosen) / 4, 37 + (46 + chosen) / 4]


@pytest.mark.parametrize(("n_steps", "n_envs"), [(1, 1), (2, 3), (37, 1), (64, 5)])
def test_discounted_sums_equal_the_recursion(n_steps, n_envs):
    errors, decay = torch.rand((2, n_steps, n_envs), generator=torch.Generator().manual_seed(0))
    expected = errors.clone()
    for t in reversed(range(n_steps - 1)):
        expected[t] += decay[t] * expected[t + 1]
    sums = returns.discounted_sums(errors.flatten(), decay=decay.flatten(), n_envs=n_envs)
    torch.testing.assert_close(sums, expected.flatten())
