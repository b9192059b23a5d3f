import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

from gym_options.envs.layout import MAPS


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
