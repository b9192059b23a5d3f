import io
import json
import textwrap

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_options.envs.generators import maze
from gym_options.envs.layout import MAPS, map_lines, read_layout
from gym_options.experiments.catalog import resolve_env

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
        ("#####\n#G#S#\n#.###\n#####", "row 1, column 3 cannot reach a goal"),
        ("S G  ", "row 0, column 3 may be floor or margin"),
        ("S  \n # \n G", "row 0, column 2 may be floor or margin"),
        ("S  #\n # #\n\n#  G", "row 2, column 0 may be floor or margin"),
        ("S,,\n,#,G\n,,", "row 2, column 0 may be floor or margin"),
        (",S,\n,#,G", "row 0, column 0 may be floor or margin"),
        ("S      \n  # #  \n      G", "row 1 may be floor or may separate"),
        ("# # # #\n# S G #\n#  #  #\n# # # #", "row 0 may be floor or may separate"),
        ("# # # #\n# S G #\n# .. #\n# . . #", "'..' at row 2, column 1"),
        ("# # # #\n# S G #\n# . #\n# # # #", "ragged at row 2"),
        ("#####\n#S\tG#\n#####", "tab at row 1, column 2"),
        ("1,1,1\n0,,g\n0,0,0", "no number at row 1, column 1"),
        ("3,4\nXXXX\nXSGX", "size as 3 x 4, but it has 2 rows of 4"),
        ("type octile\nheight 3\nwidth 2\nmap\n..\n..", "size as 3 x 2"),
        ("[[0 1]\n ...\n [0 0]]", "'...' outside its brackets, before row 1"),
        ([[0, 1, "g"], [0, 0]], "ragged at row 1"),
        (np.zeros((2, 2, 3)), "unknown mark"),
        ([0, 1, 0], "layout must be"),
        (np.zeros((3000, 3000), bool), "limit is 4,194,304 cells"),
        ("missing.txt", "missing.txt cannot be read"),
        (7, "layout must be"),
        (["." * 3000] * 3000, "limit is 4,194,304 cells"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_maps_name_the_place(layout, message):
    with pytest.raises(ValueError, match=message):
        gym.make("GridWorld-v0", layout=layout)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.text("#wW  ..gGS\n\n\r\t\ufeff,;", max_size=24))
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


def drawn(layout):
    marks = np.where(layout.walls, "#", ".")
    for mark, states in ("S", layout.starts), ("G", layout.goals):
        marks[tuple(layout.cells[list(states)].T)] = mark
    return ["".join(row) for row in marks]


def joined(rows, separator, end=""):
    return "".join(separator.join(row) + end + "\n" for row in rows)


def spelt(rows, **marks):
    table = {"#": marks.get("wall", "#"), ".": marks.get("floor", ".")}
    table |= {"S": marks.get("start", "S"), "G": marks.get("goal", "G")}
    return [[table[mark] for mark in row] for row in rows]


def robotics(rows):
    return spelt(rows, wall=1, floor=0, start="r", goal="g")


def size(rows, form):
    return form.format(len(rows), len(rows[0]))


WRITTEN = {
    "spaces": lambda rows: joined(rows, " "),
    "wide spaces, indented": lambda rows: textwrap.indent("\n" + joined(rows, "   "), "\t "),
    "tabs": lambda rows: joined(rows, "\t"),
    "double tabs": lambda rows: joined(rows, "\t\t"),
    "commas": lambda rows: joined(rows, ","),
    "commas and spaces": lambda rows: joined(rows, ", "),
    "semicolons after every cell": lambda rows: joined(rows, ";", end=";"),
    "quoted": lambda rows: joined([[f'"{mark}"' for mark in row] for row in rows], ","),
    "X": lambda rows: joined(spelt(rows, wall="X"), ""),
    "x, spaced": lambda rows: joined(spelt(rows, wall="x"), " "),
    "@": lambda rows: joined(spelt(rows, wall="@"), ""),
    "T": lambda rows: joined(spelt(rows, wall="T"), ""),
    "blocks": lambda rows: joined(spelt(rows, wall="█"), ""),
    "emoji": lambda rows: joined(spelt(rows, wall="⬛\ufe0f", floor="⬜\ufe0f"), ""),
    "digits": lambda rows: joined(spelt(rows, wall="1", floor="0"), ""),
    "spaced digits": lambda rows: joined(spelt(rows, wall="1", floor="0", start="r"), " "),
    "lists": robotics,
    "tuples": lambda rows: tuple(map(tuple, robotics(rows))),
    "an array of text": lambda rows: np.array(robotics(rows)),
    "an array of bytes": lambda rows: np.asarray(rows, dtype="c"),
    "lists of characters": lambda rows: [list(row + "\n") for row in rows],
    "JSON": lambda rows: json.dumps(robotics(rows), indent=2),
    "a literal on one line": lambda rows: repr(robotics(rows)),
    "a literal of rows": lambda rows: json.dumps(rows, indent=4),
    "a program": lambda rows: (
        "MAZE = np.array([  # north\n"
        + "".join(f"    {row},  # a row\n" for row in robotics(rows))
        + "], dtype=object)\n"
    ),
}
HEADED = {
    "nothing": lambda rows: "",
    "a title": lambda rows: "Level 2: my own map\n\n",
    "an underlined title": lambda rows: "The small rooms, 3rd draft\n==========\n\n",
    "a comment": lambda rows: "# made by hand (in June)\n\n",
    "a size": lambda rows: size(rows, "{},{}\n"),
    "a title and a size": lambda rows: size(rows, "Лабиринт\n\n{1} x {0}\n"),
}
SHAPES = {
    "walled": ["########", "#S..#..#", "#.#...G#", "#...#..#", "########"],
    "open": ["S..#.", ".##..", ".....", "#..#G"],
    "one row": ["S..G"],
}


def assert_reads_as(rows, source, folder, legend=None):
    assert drawn(read_layout(source, legend)) == rows
    assert drawn(read_layout(list(map_lines(source)), legend)) == rows
    if isinstance(source, str):
        (folder / "map.csv").write_text(source, encoding="utf-8-sig", newline="\r\n")
        assert drawn(read_layout(list(map_lines(folder / "map.csv")), legend)) == rows


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("how", WRITTEN)
def test_maps_read_as_drawn(how, shape, tmp_path):
    rows = SHAPES[shape]
    source = WRITTEN[how](rows)
    assert_reads_as(rows, source, tmp_path)
    if isinstance(source, str):
        for header in HEADED.values():
            assert_reads_as(rows, header(rows) + source, tmp_path)


@pytest.mark.parametrize("separator", [" ", "   ", "\t", ",", ";"])
@pytest.mark.parametrize("wall", "#w1")
def test_blank_cells_are_floor(separator, wall, tmp_path):
    floor = " " if separator.startswith(" ") else ""
    for rows in SHAPES["walled"], CLEAN.replace(" ", ".").split():
        text = joined(spelt(rows, wall=wall, floor=floor), separator)
        assert_reads_as(rows, text, tmp_path)
        assert_reads_as(rows, "Rooms\n" + text, tmp_path)


def test_a_sheet_with_a_title_and_empty_margins(tmp_path):
    rows = SHAPES["walled"]
    cells = [["", *row, ""] for row in spelt(rows, floor="")]
    sheet = [["Rooms", *[""] * 9], [""] * 10, *cells, [""] * 10]
    assert_reads_as(rows, joined(sheet, ","), tmp_path)
    assert_reads_as(SHAPES["open"], joined(spelt(SHAPES["open"], floor=""), ","), tmp_path)


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_arrays_and_what_numpy_writes(dtype, tmp_path):
    walls = np.random.default_rng(0).random((6, 30)) < 0.3
    rows, array = ["".join(row) for row in np.where(walls, "#", ".")], walls.astype(dtype)
    sources = [array, array.tolist(), list(array), str(array), repr(array)]
    for style in {}, {"fmt": "%d", "delimiter": ","}, {"fmt": "%s", "header": "6 30"}:
        np.savetxt(text := io.StringIO(), array, **style)
        sources.append(text.getvalue())
    for source in sources:
        assert_reads_as(rows, source, tmp_path)


def test_moving_ai_letters_are_terrain(tmp_path):
    text = "type octile\nheight 2\nwidth 5\nmap\n@OT.W\n.GS..\n"
    assert_reads_as(["###.#", "....."], text, tmp_path)


def test_a_title_may_be_as_wide_as_the_map():
    assert drawn(read_layout("Maze\n####\n#SG#\n####")) == ["####", "#SG#", "####"]
    assert drawn(read_layout("Maze\n\nS..G\n.##.")) == ["S..G", ".##."]


@pytest.mark.parametrize("rows", [["S G"], ["S   G"], ["S    ", "  #  ", "    G"]])
def test_spaces_that_part_no_wall_are_floor(rows):
    assert drawn(read_layout(rows)) == [row.replace(" ", ".") for row in rows]


@pytest.mark.parametrize(
    ("layout", "mark"),
    [
        ("SFFF\nFHFH\nFFFH\nHFFG", "'F' at row 0, column 1 .also 'H'"),
        ("SHH.\n....\n...G", "'H' at row 0, column 1"),
        ("KEY.\n....\nS..G", "'K' at row 0, column 0"),
        ("KEY.\n\n....\n\nS..G", "'K' at row 0, column 0"),
        ("key,,\n,#,\nS,,G", "'key' at row 0, column 0"),
        ("#####\n#@.G#\n#####", "'@' at row 1, column 1, among walls of '#'"),
        ("#####\n#STG#\n#####", "'T' at row 1, column 2"),
        ("# # # #\n# 1 G #\n# . . #", "'1' at row 1, column 1"),
        ("# # # #\n# -10 G #\n# . . #", "'-10' at row 1, column 1"),
        ("S . 1\n. . G", "'1' at row 0, column 2"),
        ([[1, 1, 1], [0, "c", "g"]], "'c' at row 1, column 1"),
        ([[-1, -1], [0, 1]], "'-1' at row 0, column 0"),
        (np.array([[0, 0.5], [1, np.nan]]), "'0.5' at row 0, column 1 .also 'nan'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_marks_with_other_meanings_are_not_guessed(layout, mark):
    with pytest.raises(ValueError, match=mark + ".*legend="):
        read_layout(layout)


@pytest.mark.parametrize(
    "marks",
    [
        {"wall": "%", "floor": "-", "start": "P", "goal": "."},
        {"wall": "H", "floor": "F"},
        {"wall": "0", "floor": "1", "start": "2", "goal": "3"},
        {"wall": "G", "floor": "#", "goal": "g"},
        {"wall": "[", "floor": ",", "goal": "]"},
    ],
    ids=str,
)
def test_a_legend_names_any_marks(marks, tmp_path):
    legend = {mark: meaning for meaning, mark in marks.items()}
    for rows in SHAPES.values():
        cells = spelt(rows, **marks)
        for source in joined(cells, ""), joined(cells, " "), joined(cells, ";"), cells:
            assert_reads_as(rows, source, tmp_path, legend)


def test_a_legend_takes_numbers_words_and_blanks(tmp_path):
    for legend in {255: ".", 0: "#", 2.5: "G"}, {"255": "floor", "0": "wall", "2.5": "goal"}:
        assert_reads_as(["#.", ".G"], np.array([[0, 255], [255, 2.5]]), tmp_path, legend)
    legend = {"rock": "wall", "sand": "floor"}
    assert_reads_as(["#.", ".G"], "rock sand\nsand G", tmp_path, legend)
    assert_reads_as([".#.", "..G"], ". .\n..G", tmp_path, {" ": "wall"})
    with pytest.raises(ValueError, match="unknown mark '@'"):
        read_layout("%%%%\n%@G%\n%%%%", {"%": "wall"})


def test_envs_take_a_legend():
    settings = {"layout": "a-w\n--g", "legend": {"a": "start", "-": "floor"}}
    assert gym.make("FourRooms-v0", **settings).reset()[0] == 0
    assert gym.make_vec("GridWorld-v0", 2, **settings).single_observation_space.n == 5


@pytest.mark.parametrize("legend", ["%", {"H": "hole"}, {"wall": "%"}, {"%": None}])
def test_bad_legends(legend):
    with pytest.raises(ValueError, match="legend"):
        gym.make("GridWorld-v0", legend=legend)


POCKETS = [".#...", "##..G", "..###"]


def test_episodes_never_start_in_a_sealed_pocket():
    env = gym.make("GridWorld-v0", layout=POCKETS)
    assert env.unwrapped.initial_state_distrib.tolist() == [0, *[0.2] * 5, 0, 0, 0]
    with pytest.raises(ValueError, match="row 2, column 0 cannot reach"):
        env.reset(options={"start": (2, 0)})


@pytest.mark.parametrize("goal", [None, []])
def test_the_goal_never_moves_into_a_sealed_pocket(goal):
    settings = {"layout": POCKETS, "goal": goal, "move_goal_after": 0}
    goals = set()
    for seed in range(40):
        env = gym.make("GridWorld-v0", **settings)
        env.reset(seed=seed)
        goals.add(env.unwrapped.goal)
    assert goals - {(1, 4)} == {(0, 2), (0, 3), (0, 4), (1, 2), (1, 3)}
    with pytest.raises(ValueError, match="cannot reach"):
        gym.make("GridWorld-v0", goal_choices=[(2, 0)], **settings)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_files_read_as_drawn(encoding, tmp_path):
    (tmp_path / "map.txt").write_bytes("\ufeffS\t█\r\n\tG\r\n".encode(encoding))
    assert drawn(read_layout(tmp_path / "map.txt")) == ["S#", ".G"]


def test_column_numbers_are_named_as_the_cause():
    for text in ",0,1,2\n0,1,0,1\n1,0,0,1", "0;1;2\n1;0;1\n0;0;1":
        with pytest.raises(ValueError, match="column numbers"):
            read_layout(text)
    assert drawn(read_layout("0,1,2\n0,0,0", {2: "goal"})) == [".#G", "..."]


@pytest.mark.parametrize("name", ["none.map", "maps/none.CSV", "none.txt"])
def test_a_missing_map_is_not_taken_for_an_id(name):
    with pytest.raises(ValueError, match="No such file"):
        resolve_env(name, {})
