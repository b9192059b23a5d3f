import textwrap

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.worlds import maze
from gym_options.envs.layout import MAPS

CLEAN = (MAPS / "four_rooms.txt").read_text()
TYPED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "indented": lambda text: "\n" + textwrap.indent(text, "    ") + "    ",
    "first row after the quotes": lambda text: textwrap.indent(text, "\t").lstrip(),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n") + " \n",
    "trailing spaces": lambda text: "\n".join(
        row + " " * i for i, row in enumerate(text.split("\n"))
    ),
    "lower case": str.lower,
    "W": lambda text: text.replace("#", "W"),
    "dots": lambda text: text.replace(" ", "."),
    "rows": str.splitlines,
    "no outer wall": lambda text: "\n".join(row[1:-1] for row in text.splitlines()[1:-1]),
    "indented, no outer wall": lambda text: (
        "\n" + "".join(f"  {row[1:-1]}\n" for row in text.splitlines()[1:-1])
    ),
}


def world(layout):
    grid = gym.make("GridWorld-v0", layout=layout, slip_prob=0.2).unwrapped
    return grid.P, grid.initial_state_distrib.tolist()


@pytest.mark.parametrize("how", TYPED)
@pytest.mark.parametrize(
    "text", [CLEAN, "\n".join(maze(9)).replace(".", " ") + "\n", "#####\n#S G#\n#   #\n#####\n"]
)
def test_typed_maps_equal_the_clean_one(how, text, tmp_path):
    typed = TYPED[how](text)
    assert world(typed) == world(text)
    if isinstance(typed, str):
        (tmp_path / "map.txt").write_bytes(typed.encode())
        assert world(str(tmp_path / "map.txt")) == world(text)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("####\n#Gx#\n####", "'x' at row 1, column 2"),
        ("####\n#G#\n#  #\n####", "ragged at row 1, column 3"),
        ("##\n##", "no floor.*row 0, column 0"),
        ("", "no floor"),
        ("#####\n#G# #\n#####", "row 1, column 3 cannot reach a goal"),
        ("####\n#S #\n####", "row 1, column 1 cannot reach a goal"),
        ("S G  ", "row 0, column 3 may be floor or margin"),
        ("missing.txt", "missing.txt cannot be read"),
        (7, "layout must be"),
        (["." * 3000] * 3000, "limit is 4,194,304 cells"),
    ],
    ids=range(10),
)
def test_bad_maps_name_the_place(layout, message):
    with pytest.raises(ValueError, match=message):
        gym.make("GridWorld-v0", layout=layout)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.text("#wW  ..gGS\n\n\r\t\ufeffx", max_size=24))
def test_any_text_is_a_world_or_a_value_error(text):
    try:
        grid = gym.make("GridWorld-v0", layout=text).unwrapped
    except ValueError as error:
        assert "row" in str(error) or "goal" in str(error) or "cannot be read" in str(error)
    else:
        assert len(grid.goal_states) == text.upper().count("G")
        assert grid.layout.walls.sum() == sum(map(text.count, "#wW"))


@pytest.mark.parametrize("seed", range(30))
def test_random_maps_keep_every_cell(seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice(list("#."), rng.integers(2, 7, 2))
    cells[0, :2] = "S", "G"
    text = "".join(f"{' ' * (seed % 3)}{''.join(row)}{' ' * rng.integers(3)}\r\n" for row in cells)
    np.testing.assert_array_equal(
        gym.make("GridWorld-v0", layout=text).unwrapped.layout.walls, cells == "#"
    )
