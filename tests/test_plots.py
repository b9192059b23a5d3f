import gymnasium as gym
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from stable_baselines3 import A2C

from gym_options import agents, plots
from gym_options._palette import PALETTE
from gym_options.discovery import hallway_options
from gym_options.experiments import Curve, Episode, SweepResult, run_episode
from gym_options.options import Option, TabularOptions
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper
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


def panels(model, env, **more):
    """Return the axes as [option, (policy, ending, use)]."""
    figure = plots.options(model, env, Figure(), **more)
    figure.draw_without_rendering()
    return np.reshape(figure.axes, (3, -1)).T


def cells(ax):
    return ax.images[0].get_array().compressed()


def test_options_of_a_deep_agent_on_a_wrapped_grid():
    """The wrappers keep state, which the figure must neither miss nor disturb."""
    flat = gym.wrappers.NormalizeObservation(gym.wrappers.FlattenObservation(room()))
    env = gym.wrappers.FrameStackObservation(flat, 2)
    model = agents.OptionCritic("MlpPolicy", env, 2, seed=0).learn(512)
    count, state = flat.obs_rms.count, env.unwrapped.state
    scaled = (np.eye(8) - flat.obs_rms.mean) / np.sqrt(flat.obs_rms.var + 1e-8)
    seen = model.inspect(np.stack([scaled] * 2, axis=1))
    for o, (_, ending, use) in enumerate(panels(model, env)):
        np.testing.assert_allclose(cells(ending), seen.beta[:, o], atol=1e-5)
        np.testing.assert_allclose(cells(use), seen.mu[:, o], atol=1e-5)
    assert (flat.obs_rms.count, env.unwrapped.state) == (count, state)
    path = plots.trajectory(env, run_episode(model, env, 0), Figure().subplots())
    assert np.isin(path.collections[0].get_segments(), [1, 2, 3]).all()


def test_given_options_that_read_the_env_under_swapped_actions():
    def options(env):
        return [Option(lambda s: 0, lambda s: env.unwrapped.state == 2, name="$east")]

    swapped = gym.wrappers.TransformAction(room(), lambda a: 3 - a, None)
    env = SMDPWrapper(swapped, options)
    for model in agents.SMDPDQN("MlpPolicy", env), env.options:
        ((policy, ending, _),) = panels(model, env)
        assert policy.get_title() == "$east" and (policy.collections[0].U > 0).all()
        assert cells(ending).tolist() == [0, 0, 1, 0, 0, 0, 0, 0]


def test_options_on_the_errands_show_their_tasks():
    env = gym.make("Errands-v0")
    agent = agents.TabularOptionCritic(env, option_inputs=["position"], seed=0).learn(20_000)
    mu = agent.inspect(env.unwrapped.observe(np.arange(416))).mu.reshape(4, 104, 4).mean(axis=1)
    bars = [[bar.get_height() for bar in use.patches] for _, _, use in panels(agent, env)]
    np.testing.assert_allclose(bars, mu.T, atol=1e-5)


def test_a_flat_agents_actions_are_called_so():
    titles = [policy.get_title() for policy, _, _ in panels(agents.QLearning(room()), room())]
    assert titles == ["action 0", "action 1", "action 2", "action 3"]


def test_an_agent_of_another_map_gets_a_short_error():
    with pytest.raises(ValueError, match=r"^.{,160}Discrete\(8\)$"):
        plots.options(agents.QLearning(room()), gym.make("FourRooms-v0"), Figure())


def test_the_robots_arrows_show_where_it_drives():
    north = Option(lambda x: int(abs(x[2] - np.pi / 2) > 0.1), lambda x: x[0] > 5)
    ((policy, ending, _),) = panels([north], gym.make("ColoredRooms-v0"))
    arrows = policy.collections[1]
    assert not policy.yaxis_inverted() and np.allclose(
        [arrows.U, arrows.V], [[0], [0.85]], atol=1e-6
    )
    assert ending.images[0].get_array()[0].tolist() == [0] * 5 + [1] * 5


def test_options_under_a_stock_algorithm_and_where_there_is_no_floor():
    env = AugmentedStateWrapper(room(), 3)
    model = A2C(agents.OptionCriticPolicy, env)
    assert [policy.get_title() for policy, _, _ in panels(model, env, which=[2])] == ["option 2"]
    with pytest.raises(ValueError, match="must be a grid"):
        plots.options(model, gym.make("CartPole-v1"))


def test_an_option_from_a_model_with_memory_shows_its_first_moves_and_keeps_its_memory():
    env = gym.make("GridWorld-v0", layout="S...G")
    option = Option.from_model(agents.TabularOptionCritic(env, seed=0).learn(5000), until=0.25)
    option.policy(0)
    memory = option.policy.state
    top, middle, _ = plots.options([option], env, Figure()).axes
    assert top.collections[0].U.tolist() == pytest.approx([0.85] * 4)
    assert (middle.images[0].get_array() == 0.25).all()
    assert option.policy.state is memory


def test_an_option_is_drawn_where_it_passes_a_landmark():
    env = gym.make("Errands-v0")
    top = plots.options([Option(lambda observation: 3)], env, Figure()).axes[0]
    assert len(top.collections[0].U) == len(env.unwrapped.layout.cells)


def test_another_maps_options_are_not_drawn():
    with pytest.raises(ValueError, match=r"tables for the states Discrete\(104\)"):
        plots.options(hallway_options(gym.make("FourRooms-v0")), room(), Figure())
