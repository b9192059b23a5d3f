import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, planning
from gym_options.envs.vec_env import VecEnvAdapter
from gym_options.options import MarkovOptions, Option, Tables, tabulate

LEFT, RIGHT = 2, 3
YARD = {"layout": ["....", ".#..", "...."], "landmarks": [(0, 0), (0, 3), (2, 2)]}
LINE = {"layout": ".S..", "landmarks": [(0, 0), (0, 2), (0, 3)], "slip_prob": 0}
ORDERS = [{}, {"episodic": True}, {"route": (1, 0, 1, 2)}]


def test_defaults():
    env = gym.make("Errands-v0")
    assert env.observation_space == gym.spaces.Dict(
        position=gym.spaces.Discrete(104), task=gym.spaces.Discrete(4)
    )
    assert env.unwrapped.landmarks == ((2, 2), (2, 10), (10, 2), (10, 10))
    assert (env.unwrapped.rules[:2], env.spec.max_episode_steps) == (("other", 0.1), 1000)


def by_the_rules(errands, grid, task, position, action):
    """The outcomes of one step, as the manual states them."""
    outcomes, wanted = Counter(), errands.wanted(task)
    for p, arrived, reward, _ in grid.P[position][action]:
        if grid.layout.cell(arrived) != wanted:
            outcomes[task, arrived, reward, False] += p
        elif errands.route:
            last = task + 1 == len(errands.route)
            outcomes[task + 1, arrived, 5 if last else reward, last] += p
        elif errands.episodic:
            outcomes[task, arrived, 5, True] += p
        else:
            for other in {0, 1, 2} - {task}:
                outcomes[other, arrived, 5, False] += p / 2
    return outcomes


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("slip", ["neighbor", "other", "extra_step"])
def test_the_model_is_a_grid_with_tasks(order, slip):
    rules = {"slip": slip, "slip_prob": 0.3, "goal_reward": 5, "step_reward": -1, "wall_reward": -2}
    errands = gym.make("Errands-v0", **YARD, **order, **rules).unwrapped
    grid = gym.make("GridWorld-v0", layout=YARD["layout"], goal=[], **rules).unwrapped
    for state, action in np.ndindex(errands.mdp.n_states, 4):
        task, position = errands.task_and_position(state)
        assert errands.state_of(task, position) == state
        if errands.wanted(task) in (None, grid.layout.cell(position)):
            assert errands.initial_state_distrib[state] == 0
            assert errands.mdp.is_final(state) == (errands.episodic or errands.wanted(task) is None)
            continue
        outcomes = Counter()
        for p, arrived, reward, ended in errands.P[state][action]:
            outcomes[*errands.task_and_position(arrived), reward, ended] += p
        assert outcomes == pytest.approx(by_the_rules(errands, grid, task, position, action))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("vector", [False, True])
def test_samples_follow_the_model(order, vector):
    env, n = gym.make("Errands-v0", **YARD, **order, slip_prob=0.3), 20_000
    mdp, actions = FiniteMDP.from_env(env), np.arange(n) % 4
    if vector:
        envs = gym.make_vec(env.spec, n)
        first, (second, rewards, ended, *_) = envs.reset(seed=0)[0], envs.step(actions)
    else:
        env.reset(seed=0)
        *seen, rewards, ended = zip(
            *[(env.reset()[0], *env.step(a)[:3]) for a in actions], strict=True
        )
        first, second = ({key: np.array([x[key] for x in xs]) for key in xs[0]} for xs in seen)
    starts, ends = env.unwrapped.state_of(**first), env.unwrapped.state_of(**second)
    counts, expected = Counter(zip(starts, actions, ends, rewards, ended, strict=True)), Counter()
    for s, a in np.ndindex(mdp.n_states, 4):
        for p, *outcome in mdp.outcomes(s, a):
            expected[s, a, *outcome] += n / 4 * mdp.start[s] * p
    for event in counts | expected:
        assert abs(counts[event] - expected[event]) <= 5 * np.sqrt(expected[event])


def walk(env, actions):
    steps = [env.step(action) for action in actions]
    return [(seen["task"], reward, ended) for seen, reward, ended, *_ in steps]


def test_a_route_counts_what_is_done_and_pays_at_its_end():
    env = gym.make("Errands-v0", **LINE, route=(2, 0))
    assert env.reset()[0] == {"position": 1, "task": 0}
    assert walk(env, [LEFT, RIGHT, RIGHT, RIGHT, LEFT, LEFT, LEFT]) == [
        *[(0, 0, False)] * 3,
        *[(1, 0, False)] * 3,
        (2, 1, True),
    ]
    assert env.observation_space["task"].n == 3
    values = planning.solve(FiniteMDP.from_env(env, gamma=0.5)).values
    assert values[env.unwrapped.state_of(task=0, position=1)] == pytest.approx(0.5**4)


def test_starts_follow_the_map_and_avoid_the_wanted_landmark():
    def starts(layout):
        errands = gym.make("Errands-v0", layout=layout, landmarks=[(0, 0), (0, 2)]).unwrapped
        return errands.initial_state_distrib.reshape(errands.n_tasks, -1).tolist()

    assert starts(".G.#.") == [[0, 0.25, 0.25, 0], [0.25, 0.25, 0, 0]]
    assert starts(".S.") == [[0, 0.5, 0], [0, 0.5, 0]]
    assert starts("S..") == [[0, 0, 0], [1, 0, 0]]


def test_reset_draws_what_its_options_leave_open():
    env, envs = gym.make("Errands-v0", **YARD), gym.make_vec("Errands-v0", 200, **YARD)
    env.reset(seed=0)
    for options, tasks, positions in [
        ({"task": 1}, {1}, set(range(11)) - {3}),
        ({"start": (0, 0)}, {1, 2}, {0}),
        ({"start": (0, 0), "task": 2}, {2}, {0}),
    ]:
        seen = [env.reset(options=options)[0] for _ in range(200)]
        single = {key: [x[key] for x in seen] for key in seen[0]}
        for batch in single, envs.reset(seed=0, options=options)[0]:
            assert (set(batch["task"]), set(batch["position"])) == (tasks, positions)


@pytest.mark.parametrize("obs_type", ["index", "coords", "pixels"])
def test_the_position_is_a_grids_and_hides_the_task(obs_type):
    errands = gym.make("Errands-v0", obs_type=obs_type).unwrapped
    grid = gym.make("FourRooms-v0", obs_type=obs_type, goal=[]).unwrapped
    seen = errands.observe(np.arange(416))["position"]
    np.testing.assert_array_equal(seen, [grid.observe(s % 104) for s in range(416)])


def test_options_are_tabulated_over_tasks_and_positions():
    option = Option(lambda seen: seen["task"], lambda seen: seen["position"] == 2)
    tables = tabulate([option], gym.make("Errands-v0", **LINE))
    assert tables.termination[:, 0].tolist() == [0, 0, 1, 0] * 3
    assert tables.policy[:, 0].argmax(axis=1).tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("obs_type", ["index", "coords"])
def test_vector_form_equals_single_envs(mode, obs_type):
    settings = {**LINE, "route": (1, 0), "max_episode_steps": 6, "obs_type": obs_type}
    ours = gym.make_vec("Errands-v0", 5, autoreset_mode=mode, **settings)
    theirs = gym.make_vec("Errands-v0", 5, "sync", {"autoreset_mode": mode}, **settings)
    np.testing.assert_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ends = np.zeros(2)
    for actions in np.random.default_rng(0).choice([LEFT, RIGHT], (40, 5)):
        mine, sync = ours.step(actions), theirs.step(actions)
        assert ours.observation_space.contains(mine[0])
        np.testing.assert_equal(mine[:4], sync[:4])
        np.testing.assert_equal(*(list(step[4].get("final_obs", [])) for step in (mine, sync)))
        ends += mine[2].sum(), mine[3].sum()
    assert ends.all()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_adapter_hands_out_final_observations(mode):
    env = VecEnvAdapter(gym.make_vec("Errands-v0", 2, **LINE, route=[0], autoreset_mode=mode))
    env.reset()
    seen, _, dones, infos = env.step(np.array([LEFT, RIGHT]))
    assert (seen["position"].tolist(), dones.tolist()) == ([1, 2], [True, False])
    assert infos[0]["terminal_observation"] == {"position": 0, "task": 1}


def test_frames_show_the_landmarks_and_follow_the_wanted_one():
    settings = {**LINE, "route": (1, 0)}
    text, pixels = (
        gym.make("Errands-v0", **settings, render_mode=m) for m in ("ansi", "rgb_array")
    )

    def golden_cells():
        red, _, blue = pixels.render()[32, 104:360:64].T.astype(int)
        return np.flatnonzero(red - blue > 200).tolist()

    text.reset(), pixels.reset()
    assert (text.render(), golden_cells()) == ("LAGL\n", [2])
    text.step(RIGHT), pixels.step(RIGHT)
    assert (text.render(), golden_cells()) == ("G AL\n", [0])
    envs = gym.make_vec("Errands-v0", 2, **settings, render_mode="ansi")
    envs.reset()
    envs.step(np.array([0, RIGHT]))
    assert envs.render() == ("LAGL\n", "G AL\n")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"landmarks": [(2, 2), (0, 0)]}, r"landmark \(0, 0\) is in a wall"),
        ({"landmarks": [(2, 2), (2, 20)]}, r"landmark \(2, 20\)"),
        ({"landmarks": [(2, 2), (3, 3), (2, 2)]}, r"\(2, 2\) is repeated"),
        ({"landmarks": [(2, 2)]}, "two cells or more"),
        ({"landmarks": []}, "landmarks must be"),
        ({"landmarks": 4}, "landmarks must be"),
        ({"landmarks": (2, 2)}, "landmark must be a .row, column. pair"),
        ({"layout": ".#...", "landmarks": [(0, 0), (0, 3)]}, r"landmark \(0, 0\) cannot be"),
        ({"layout": "S#S..", "landmarks": [(0, 3), (0, 4)]}, r"reached from \(0, 0\)"),
        ({"layout": "S.", "landmarks": [(0, 0)], "episodic": True}, "no cell to start from"),
        ({"route": (0, 4)}, r"route\[1\], the index of a landmark, .* 0 to 3, got 4"),
        ({"route": (0, -1)}, "got -1"),
        ({"route": [(2, 2)]}, r"route\[0\]"),
        ({"route": ()}, "route must be"),
        ({"route": (0, 1, 1)}, r"route\[2\] wants landmark 1"),
        ({"route": (0, 1), "episodic": True}, "not both"),
        ({"route": (0, 1) * 50_000}, "too large"),
        ({"episodic": "yes"}, "episodic"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make("Errands-v0", **settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": 2}, "task must be an integer from 0 to 1"),
        ({"task": 0, "start": (0, 0)}, "must not be the wanted landmark"),
        ({"start": (0, 4)}, r"cannot be reached from \(0, 4\)"),
        ({"goal": (0, 1)}, "'start', 'task'"),
    ],
)
def test_bad_reset_options(options, message):
    settings = {"layout": "---%-", "legend": {"-": ".", "%": "#"}, "landmarks": [(0, 0), (0, 2)]}
    for env in gym.make("Errands-v0", **settings), gym.make_vec("Errands-v0", 2, **settings):
        with pytest.raises(ValueError, match=message):
            env.reset(options=options)


class ByTask(MarkovOptions):
    """One option, whose action is the task's number, and which ends at odd positions."""

    def __len__(self):
        return 1

    def tables_at(self, observations):
        task, position = np.array([[x["task"], x["position"]] for x in observations]).T[..., None]
        return Tables(np.eye(4)[task], position % 2, position >= 0)


@pytest.mark.parametrize(
    "options", [ByTask(), [Option(lambda x: x["task"], lambda x: x["position"] % 2)]]
)
def test_planners_show_options_the_dict_observations(options):
    env = gym.make("Errands-v0")
    mdp, tables = pickle.loads(pickle.dumps(FiniteMDP.from_env(env, 0.9))), tabulate(options, env)
    task, position = env.unwrapped.task_and_position(np.arange(mdp.n_states))
    for made in tables, tabulate(options, mdp):
        assert (made.policy[:, 0].argmax(axis=1) == task).all()
        assert (made.termination[:, 0] == position % 2).all()
    values = planning.solve(mdp, options).values
    assert values.max() > 0.5
    np.testing.assert_allclose(values, planning.solve(mdp, tables).values)
