"""Feature maps against their formulas."""

import math

import numpy as np
import pytest

from gym_options.features import RBF, TileCoding, robot_features


@pytest.mark.parametrize("seed", range(20))
def test_robot_features_equal_the_formula(seed):
    rng = np.random.default_rng(seed)
    x, y, degrees, colour = (
        *rng.uniform(0, 10, 2),
        rng.choice([0, 330, 356, 93]),
        np.eye(4)[seed % 4],
    )
    u = np.indices((10, 10, 12)).reshape(3, -1)
    turn = (degrees - 30 * u[2] + 180) % 360 - 180
    bumps = np.exp(
        -0.5 * ((x - u[0] - 0.5) ** 2 / 1.2 + (y - u[1] - 0.5) ** 2 / 1.2 + turn**2 / 30)
    )
    features = robot_features()([x, y, math.radians(degrees), *colour])
    np.testing.assert_allclose(features, np.append(colour, bumps * (bumps >= 0.1)), atol=1e-12)
    assert len(features) == 1204


def test_wide_periodic_bumps_count_each_centre_once():
    np.testing.assert_allclose(
        RBF([0], [4], 4, 100, periodic=True)([0.0]), np.exp(-np.array([0, 1, 4, 1]) / 200)
    )


def test_tiles_generalise_by_distance_and_clip():
    tiles = TileCoding([0], [1], tiles=4, n_tilings=8)
    assert [tiles([0.5]) @ tiles([0.5 + d]) for d in (0, 0.125, 0.25)] == [8, 4, 0]
    np.testing.assert_array_equal(tiles([7]), tiles([1]))
