import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

from gym_options.envs.layout import MAPS
from gym_options.features import RBF, OneHot, TileCoding, robot_features
from gym_options.wrappers import FeatureWrapper


def step_from(start, action=0, **settings):
    env = gym.make("ColoredRooms-v0", noise=0, **settings)
    env.reset(options={"start": start})
    return env.step(action)


def test_moves_turns_and_colours():
    assert step_from((2.5, 1.5, 0))[0].tolist() == [3.5, 1.5, 0, 0, 1, 0, 0]
    assert step_from((2.5, 1.5, 0), 1)[0][:3] == pytest.approx([2.5, 1.5, math.radians(30)])
    assert step_from((2.5, 1.5, 0), 2)[0][2] == pytest.approx(math.radians(330))


def test_a_wall_stops_only_the_motion_across_it():
    assert step_from((4.5, 1.2, math.radians(330)))[0][:2] == pytest.approx([4.5 + 0.75**0.5, 0.7])
    assert step_from((4.5, 2.2, math.radians(30)))[0][:2] == pytest.approx([5, 2.7], abs=2e-3)


def test_goal_ends_the_episode_or_sends_home():
    assert step_from((7.5, 5.5, 0))[1:3] == (1, True)
    observation, reward, terminated, *_ = step_from((7.5, 5.5, 0), continuing=True)
    assert (observation[:3].tolist(), reward, terminated) == ([1.5, 1.5, 0], 1, False)


def test_twelve_rooms():
    colour = gym.make("ColoredRooms-v0").unwrapped.plan.colour
    assert sum(ndimage.label(colour == c)[1] for c in range(4)) == 12


@pytest.mark.parametrize("noise", [0, 0.1, 1])
def test_never_passes_a_wall_or_a_corner(noise):
    """Two closed rooms of random shape touch at many corners; the robot must stay in its own."""
    for seed in range(10):
        side = np.random.default_rng(seed).random((6, 6)) < 0.6
        side[0, :2] = True
        marks = np.full((13, 13), " ")
        marks[1::2, 1::2] = np.where(side, "G", "B")
        marks[1::2, 2:-1:2][side[:, 1:] != side[:, :-1]] = "|"
        marks[2:-1:2, 1::2][side[1:] != side[:-1]] = "-"
        marks[[0, -1]] = marks[:, [0, -1]] = "#"
        marks[1, 1], marks[1, 3] = "*", "S"
        envs = gym.make_vec(
            "ColoredRooms-v0",
            300,
            layout=["".join(row) for row in marks],
            noise=noise,
            continuing=True,
        )
        room = ndimage.label(side)[0][::-1].T
        envs.reset(seed=seed, options={"start": (1.0, 5.0, 0)})
        for actions in np.random.default_rng(seed).choice([0, 0, 1, 2], (150, 300)):
            observations = envs.step(actions)[0]
            assert envs.observation_space.contains(observations)
            assert (room[tuple(observations[:, :2].astype(int).T)] == room[1, 5]).all()


def test_noise_has_its_size():
    envs = gym.make_vec("ColoredRooms-v0", 20_000)
    envs.reset(seed=0)
    ends = envs.step(np.zeros(20_000, int))[0][:, :2]
    np.testing.assert_allclose(
        [ends.mean(axis=0), ends.std(axis=0)], [[2.5, 1.5], [0.1, 0.1]], atol=0.003
    )


def test_typed_plan_reads_like_the_clean_one():
    text = (MAPS / "colored_rooms.txt").read_text()
    plans = [
        gym.make("ColoredRooms-v0", layout=x).unwrapped.plan
        for x in (text, "\ufeff Twelve rooms\n  " + text.lower().replace("\n", " \r\n  "))
    ]
    np.testing.assert_equal(vars(plans[0]), vars(plans[1]))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("+-+-+\n|S|*|\n+-+-+", "row 1, column 1 cannot reach a goal"),
        ("+-+-+\n|S X|\n+-+-+", "'X' at row 1, column 3"),
        ("+-+-+\n|S G|\n+-+-+", "goal cell"),
    ],
)
def test_bad_plans(layout, message):
    with pytest.raises(ValueError, match=message):
        gym.make("ColoredRooms-v0", layout=layout)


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


def test_feature_wrapper():
    assert FeatureWrapper(gym.make("GridWorld-v0", layout=".SG"), OneHot(3)).reset()[
        0
    ].tolist() == [0, 1, 0]
    env = FeatureWrapper(gym.make("ColoredRooms-v0"), robot_features())
    assert env.observation_space.contains(env.reset()[0])
    with pytest.raises(ValueError, match="features are for 3 states"):
        FeatureWrapper(gym.make("FourRooms-v0"), OneHot(3))
    with pytest.raises(ValueError, match="7 finite numbers"):
        robot_features()([np.nan] * 7)
