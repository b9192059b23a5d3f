"""Generated rooms and mazes."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

from gym_options.discovery import hallways
from gym_options.envs.generators import maze, rooms
from tests.helpers import seeds


def floor_of(rows):
    return np.array([list(row) for row in rows]) != "#"


def n_loops(floor):
    """Of a connected floor: its edges, less those of a tree."""
    edges = (floor[1:] & floor[:-1]).sum() + (floor[:, 1:] & floor[:, :-1]).sum()
    return edges - (floor.sum() - 1)


@seeds
def test_rooms_are_joined_by_one_door_in_each_wall(seed):
    floor = floor_of(rows := rooms(3, 5, seed))
    assert floor.shape == (19, 19) and floor.sum() == 9 * 25 + 12 and ndimage.label(floor)[1] == 1
    assert len(hallways(gym.make("GridWorld-v0", layout=rows))) == 12


@seeds
def test_a_maze_is_a_tree_until_walls_are_taken_out(seed):
    tree, looped = (floor_of(maze(21, seed, loops=x)) for x in (0, 0.3))
    assert ndimage.label(tree)[1] == 1 and tree[1::2, 1::2].all() and n_loops(tree) == 0
    assert (looped >= tree).all() and n_loops(looped) > 0


@pytest.mark.parametrize(
    "make", [lambda *x, **k: rooms(2, 4, *x, **k), lambda *x, **k: maze(12, *x, **k)]
)
def test_seeds_and_marks(make):
    assert make(1) == make(1) != make(2)
    rows = make(1, start=True)
    assert (len(rows), rows[1][1], rows[-2][-2], make(1)[1][1]) == (11, "S", "G", ".")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rooms(0, 3), "across"),
        (lambda: rooms(2, 1), "size"),
        (lambda: rooms(1000, 9), "side"),
        (lambda: maze(3), "side"),
        (lambda: maze(9, loops=2), "loops"),
        (lambda: maze(9, -1), "seed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
