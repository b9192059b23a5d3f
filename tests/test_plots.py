import gymnasium as gym
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from gym_options import plots
from gym_options._palette import PALETTE
from gym_options.experiments import Curve, Episode, SweepResult
from gym_options.options import TabularOptions
from tests.helpers import room

EPISODE = Episode(
    np.array([0, 1, 2, 4]),
    np.array([3, 3, 1]),
    np.zeros(3),
    np.array([0, 0, 2]),
    np.array([True, False, True]),
)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def test_curves_are_smoothed_and_names_stay_text(ax):
    values = np.arange(4.0)
    plots.learning_curves({r"_$\bad{$": Curve(values, values - 1, values + 1)}, ax, smooth=2)
    assert ax.lines[0].get_xydata().tolist() == [[0.5, 0.5], [2.5, 2.5]]
    assert ax.get_legend().get_texts()[0].get_text() == r"_$\bad{$"


def test_values_and_terminations_land_on_their_cells(ax):
    options = TabularOptions(np.full((8, 1, 4), 0.25), np.arange(8)[:, None] / 10)
    image = plots.termination_map(room(), options, 0, ax).images[0].get_array()
    assert (image[1, 3], image[3, 1], image.mask[2, 2]) == (0.2, 0.5, True)


def test_robot_values(ax):
    image = (
        plots.value_map(gym.make("ColoredRooms-v0"), lambda poses: poses[:, 0] + poses[:, 2], ax)
        .images[0]
        .get_array()
    )
    np.testing.assert_allclose(image[0], (np.arange(30) + 0.5) / 3 + 11 * np.pi / 6, rtol=1e-6)


def test_arrows_point_the_way(ax):
    arrows = plots.policy_arrows(
        room(), TabularOptions([[[1, 0, 0, 0]]], [[0.5]]), 0, ax
    ).collections[0]
    assert (
        ax.yaxis_inverted() and (arrows.V < 0).all() and not arrows.U.any() and len(arrows.V) == 7
    )


def test_trajectory(ax):
    last = plots.trajectory(room(), EPISODE, ax).collections[1]
    assert (last.get_segments()[0].tolist(), tuple(last.get_color()[0, :3])) == (
        [[3, 1], [3, 2]],
        to_rgb(PALETTE[2]),
    )


def test_timeline(ax):
    np.testing.assert_array_equal(
        plots.option_timeline(EPISODE, ax).images[0].get_array()[0],
        [to_rgb(PALETTE[o]) for o in (0, 0, 2)],
    )


def test_densities_peak_at_the_terminations(ax):
    outline = (
        plots.termination_densities(np.full((50, 1), 0.3), ax)
        .collections[0]
        .get_paths()[0]
        .vertices
    )
    assert outline[outline[:, 1].argmax(), 0] == pytest.approx(0.3, abs=0.01)


def test_a_series_name_stays_text(ax):
    result = SweepResult({"$x^": {0: {"$x_{$": np.arange(3)}}})
    assert plots.learning_curves(result, ax, series="$x_{$").get_ylabel() == "$x_{$"
