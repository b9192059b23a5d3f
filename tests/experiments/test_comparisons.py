import re

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from gym_options import plots
from gym_options.agents import SMDPPPO, OptionDyna, QLearning
from gym_options.experiments import SweepResult, compare, run_episode, score, sweep
from gym_options.experiments.curves import summarised
from gym_options.options import Option, Subtask
from gym_options.wrappers import SMDPWrapper
from tests.helpers import Stepped

QUIET = {"n_jobs": 1, "progress_bar": False}
FIVE = {"layout": "S" + "." * 9 + "G", "step_reward": -1, "max_episode_steps": 5}
"""Every episode has five steps."""


def dashes(env):
    return [Option(lambda s, a=a: a, max_steps=5, name=f"<dash {a}>") for a in (2, 3)]


@pytest.mark.parametrize("n_envs", [None, 4])
def test_every_kind_of_agent_gets_the_same_primitive_steps(n_envs):
    kinds = ["QLearning", "A2OC", "PPO", "SMDPDQN", "SMDPPPO"]
    settings = {name: {"options": dashes} for name in kinds[3:]}
    job = {"total_timesteps": 200, "n_envs": n_envs, "env_settings": FIVE, "eval_every": 80}
    result = sweep(kinds, "GridWorld-v0", settings, 1, eval_episodes=2, **job, **QUIET)
    for name in kinds:
        copies = 1 if name == "QLearning" else n_envs or 1
        ends = np.arange(5 * copies, 201, 5 * copies).repeat(copies)
        np.testing.assert_array_equal(result.steps(name)[0], ends, name)
        assert result.steps(name, "eval_returns")[0].tolist() == [0, 80, 160, 200]
        assert result.series(name, "eval_returns")[0].tolist() == [-5] * 4


def test_a_function_may_make_a_vector_env_for_stock_agents_too():
    def envs():
        return gym.make_vec("GridWorld-v0", 2, **FIVE)

    result = sweep(["A2C", "A2OC"], envs, seeds=1, total_timesteps=40, eval_every=40, **QUIET)
    assert [run[0]["lengths"].tolist() for run in result.runs.values()] == [[5] * 8] * 2


def test_evaluating_leaves_the_training_as_it_is():
    kinds = {
        "compiled": "QLearning",
        "stepped": lambda env, seed: QLearning(Stepped(env), seed=seed),
        "deep": "A2OC",
        "stock": "DQN",
        "wrapping": lambda env, seed: SMDPPPO("MlpPolicy", SMDPWrapper(env, dashes), seed=seed),
    }
    job = {"total_timesteps": 400, "env_settings": {"layout": "S..G", "max_episode_steps": 20}}
    plain, evaluated = (
        sweep(kinds, "GridWorld-v0", seeds=1, **job, **more, **QUIET)
        for more in ({}, {"eval_every": 130, "eval_episodes": 2})
    )
    for name in kinds:
        np.testing.assert_equal(evaluated.series(name, "lengths"), plain.series(name, "lengths"))
    assert evaluated.series("compiled", "eval_lengths")[0][-1] < 4


def test_evaluations_see_through_the_training_normaliser():
    class Spy:
        def __init__(self, env, seed):
            self.env = env

        def learn(self, steps):
            self.env.reset()
            self.env.obs_rms.mean[:], self.env.obs_rms.count = 1000, 1e9
            for _ in range(steps):
                self.env.step(0)

        def predict(self, observation, **_):
            return np.where(observation[:, 0] < -100, 3, 2), None

    job = {"env_settings": {"layout": "SG", "obs_type": "coords"}, "total_timesteps": 2}
    job |= {"wrappers": ["NormalizeObservation"], "eval_every": 2, "eval_episodes": 1}
    assert sweep([Spy], "GridWorld-v0", seeds=1, **job, **QUIET).series("Spy", "eval_returns")[0][
        -1
    ]


def test_models_are_kept_resumed_and_loaded(tmp_path):
    job = {"total_timesteps": 3000, "keep_models": True, **QUIET}
    by_hand = QLearning("FourRooms-v0", seed=1).learn(3000).q_values
    sweep("QLearning", "FourRooms-v0", seeds=[1], out=tmp_path, **job)
    for result in (
        sweep("QLearning", "FourRooms-v0", seeds=2, **job),
        sweep("QLearning", "FourRooms-v0", seeds=2, out=tmp_path, **job),
        SweepResult.load(tmp_path),
    ):
        assert list(result.models["QLearning"]) == [0, 1] and result.total_timesteps == 3000
        np.testing.assert_array_equal(result.models["QLearning"][1].q_values, by_hand)
    with pytest.raises(ValueError, match="differ in eval_every"):
        sweep("QLearning", "FourRooms-v0", seeds=2, out=tmp_path, eval_every=9, **job)


def test_compare_matches_ppo_and_keeps_its_normaliser():
    more = {"n_envs": 2, "eval_every": 64, "eval_episodes": 2, "keep_models": True, **QUIET}
    settings = {"n_options": 3, "n_steps": 16, "batch_size": 32, "option_inputs": [2, 3]}
    result = compare("CartPole-v1", 64, 1, settings=settings, options="primitive", **more)
    several, one, ppo, given = (models[0] for models in result.models.values())
    assert (several.n_options, one.n_options, one.option_inputs) == (3, 1, None)
    assert (ppo.n_steps, ppo.learning_rate) == (16, several.learning_rate)
    assert ppo.get_vec_normalize_env().obs_rms.count > 64 and isinstance(given, SMDPPPO)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"n_envs": 4}, "n_envs has no effect"),
        ({"eval_episodes": 4}, "needs eval_every"),
        ({"eval_every": 5, "train": print}, "no effect with train"),
        ({"eval_every": 5, "env_settings": {"move_goal_after": 3}}, "goal would not have moved"),
        ({"wrappers": ["Nothing"]}, "cannot import the wrapper"),
        ({"wrappers": ["TimeLimit(print())"]}, "must be literals"),
        ({"wrappers": ["TimeLimit"]}, "max_episode_steps"),
    ],
)
def test_arguments_take_effect_or_are_refused(more, message):
    with pytest.raises(ValueError, match=message):
        sweep("QLearning", "FourRooms-v0", total_timesteps=10, **more, **QUIET)


def result_of(*lengths, **more):
    runs = {seed: {"lengths": x, "returns": -np.array(x)} for seed, x in enumerate(lengths)}
    return SweepResult({"a": runs}, **more)


def test_curves_lose_no_episode():
    result = result_of([50, 50], [10] * 9 + [2] * 5, total_timesteps=100)
    by_episode, by_step = (result.curves("lengths", x=x)["a"] for x in ("episodes", "steps"))
    assert by_episode.mean.tolist() == [30, 30] + [10] * 7 + [2] * 5
    assert by_step.x.tolist() == list(range(1, 101))
    assert by_step.mean.tolist() == [30] * 90 + [26] * 10
    ax = plots.learning_curves(result, Figure().subplots(), stat="iqm")
    assert ax.get_xlabel() == "steps" and ax.lines[0].get_xydata()[-1].tolist() == [100, -26]


@pytest.mark.parametrize("stat", ["mean", "iqm"])
def test_intervals_hold_only_possible_values(stat):
    result = result_of([5, 4], [6, 4], [1000, 4])
    _, low, high = result.curves("lengths", stat=stat)["a"]
    assert low.min() >= 4 and high.max() <= 1000 and low[0] < 337 < high[0]
    assert result.summary("lengths", stat=stat)["a"][1] >= 4


def test_the_interquartile_mean_ignores_outliers_and_has_scipys_interval():
    values = [1, 10, 11, 12, 13, 14, 15, 9000]
    centre, low, high = result_of(*([x] for x in values)).summary("lengths", stat="iqm")["a"]
    expected = stats.bootstrap(
        (values,),
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        method="percentile",
        rng=0,
        n_resamples=2000,
        confidence_level=0.98852,
    ).confidence_interval
    assert centre == 12.5 and (low, high) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("runs", [2, 4, 5, 10])
def test_the_interquartile_means_interval_covers_the_truth(runs):
    table = np.random.default_rng(0).normal(size=(runs, 1000))
    _, low, high = summarised(table, "iqm", (-np.inf, np.inf))
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.99


def test_an_interval_may_reach_what_another_agent_reached():
    result = result_of([5], [9])
    result.runs["b"] = result_of([10], [10]).runs["a"]
    assert result.summary("lengths")["a"] == (7, 5, 10)


def test_tables_have_the_figures_and_names_stay_text():
    result = result_of([4] * 9 + [2], [4] * 9 + [2])
    result.runs[r"[a]_|<b>&100%\x"] = result.runs.pop("a")
    cells = [x.strip() for x in re.split(r"(?<!\\)\|", result.table().splitlines()[2])[1:-1]]
    assert cells[:4] == [
        r"\[a\]\_\|\<b\>\&100%\\x",
        "2",
        "-2.000 (-2.000, -2.000)",
        "-3.800 (-3.800, -3.800)",
    ]
    row = result.table(format="latex").splitlines()[4]
    assert row.startswith(r" {[}a]\_$|$\ensuremath{<}b\ensuremath{>}\&100\%\textbackslash{}x &")
    page = result._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<img" in page
    assert "final return" in repr(result)


def test_latex_gets_commands_for_letters_that_it_cannot_read():
    table = SweepResult({"Sarsa(λ)": {0: {"loss": [1.0]}}}).table("latex")
    assert table.isascii() and r"Sarsa(\ensuremath{\lambda})" in table


def test_errors_name_the_agent_and_the_way_out():
    with pytest.raises(KeyError, match="'a' were kept; pass keep_models=True"):
        result_of([4], [4]).models["a"]
    with pytest.raises(ValueError, match=r"Sarsa\.__init__.*'speed'"):
        sweep("Sarsa", "FourRooms-v0", {"speed": 1}, total_timesteps=1, n_jobs=1)


def test_odd_results_print():
    assert "final loss" in repr(SweepResult({"a": {0: {"loss": [1.0, 2.0]}}, "b": {}}))
    assert "none" in repr(result_of([], [], total_timesteps=5))
    assert "agent" in SweepResult({"a": {}})._repr_html_()


def test_columns_for_a_data_frame():
    assert {key: x.tolist() for key, x in result_of([3, 4], [5]).to_dict().items()} == {
        "agent": ["a"] * 3,
        "seed": [0, 0, 1],
        "index": [0, 1, 0],
        "step": [3, 7, 5],
        "returns": [-3, -4, -5],
        "lengths": [3, 4, 5],
    }


def test_scores_and_episodes_name_the_options():
    env = SMDPWrapper(gym.make("GridWorld-v0", layout="S.......G"), lambda env: dashes(env)[1:])
    model = SMDPPPO("MlpPolicy", env)
    for shown in score(model, env, 2), (episode := run_episode(model, env)):
        assert re.search(r"<dash 3> +100%", repr(shown)) and "&lt;dash 3&gt;" in shown._repr_html_()
    ax = plots.option_timeline(episode, Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["<dash 3>"]
    assert ax.get_xlim() == (0, 8) and [x[0, 0] for x in ax.collections[0].get_segments()] == [0, 5]


def test_subtasks_names_reach_the_score_the_figure_and_the_log():
    env = gym.make("GridWorld-v0", layout="S...G")
    agent = OptionDyna(env, [Subtask(lambda s: s == 2, name="half way")], seed=0).learn(200)
    assert score(agent, env, 1).names[:2] == ("half way", "action 0")
    assert plots.options(agent, env, Figure(), which=[0]).axes[0].get_title() == "half way"
    logs = agent._logged()
    assert logs["usage/0_half_way"] == logs["options/usage_0"]


def test_a_table_says_how_many_runs_it_rests_on():
    runs = {0: {"returns": [1.0], "lengths": [5]}, 1: {"returns": [], "lengths": []}}
    table = SweepResult({"mine": runs}).table(stat="iqm")
    assert "1 of 2" in table and SweepResult.label("returns", "iqm") in table


def test_a_list_of_options_is_one_setting():
    options = [Option(lambda s: 3, 0.5), Option(lambda s: 2, 0.5)]
    result = sweep(
        "SMDPQLearning", "FourRooms-v0", {"options": options}, 1, total_timesteps=50, **QUIET
    )
    assert list(result.runs) == ["SMDPQLearning"]
