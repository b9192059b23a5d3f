"""What `SubtaskDQN` learns, against exact answers."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from gym_options import FiniteMDP, planning
from gym_options.agents import SubtaskDQN
from gym_options.experiments import score
from gym_options.options import Subtask, tabulate
from tests.helpers import dense

QUICK = {"batch_size": 128, "learning_starts": 100, "policy_kwargs": {"net_arch": [32]}, "seed": 0}
LEFT, RIGHT = 2, 3


def test_the_representation_is_the_laplacians_eigenvectors_in_order():
    """A random walk is even over the cells of two rooms, as no errand ends an episode."""
    layout = ["....#...", "........", "....#..."]
    cells = np.argwhere(np.array([list(row) for row in layout]) == ".")
    joined = np.abs(cells[:, None] - cells).sum(axis=2) == 1
    exact = np.linalg.eigh(np.diag(joined.sum(axis=1)) - joined)[1][:, 1:3]
    envs = gym.make_vec(
        "Errands-v0", 32, layout=layout, landmarks=[(0, 0), (2, 7)], slip_prob=0,
        max_episode_steps=50,
    )  # fmt: skip
    model = SubtaskDQN(
        "MultiInputPolicy", envs, 4, ["position"], option_share=0, exploration_final_eps=1,
        **QUICK | {"batch_size": 512, "n_steps": 2, "learning_rate": 5e-3},
    ).learn(16_000)  # fmt: skip
    f = model.representation(places := {"position": np.arange(len(cells)), "task": 0})
    assert np.abs((f * exact).sum(axis=0) / np.linalg.norm(f, axis=0)).min() > 0.98
    assert (f[:, 0] ** 2).mean() == pytest.approx(1, abs=0.15)
    # The first two options lead to opposite rooms, and end there.
    ends = model.inspect(places).beta[:, :2] == 1
    assert ends[f[:, 0].argmax(), 0] and ends[f[:, 0].argmin(), 1]
    assert not ends[f[:, 0].argmin(), 0] and not ends[f[:, 0].argmax(), 1]


def test_values_are_those_of_planning_with_the_learned_options():
    """Each option is discounted by its duration, and pays and ends as its subtask says."""
    world = {"layout": ["......G"], "slip": "other", "slip_prob": 0.1, "max_episode_steps": 30}
    subtasks = [
        Subtask(lambda s: s == 4),
        Subtask(lambda s: s == 0, reward=lambda s, a, arrived: -50 - 1000 * (arrived == 6)),
    ]
    envs = gym.make_vec("GridWorld-v0", 32, **world)
    model = SubtaskDQN(
        "MlpPolicy", envs, subtasks, gamma=0.8, exploration_final_eps=1, **QUICK
    ).learn(16_000)
    env, seen = gym.make("GridWorld-v0", **world), model.inspect(np.arange(6))
    assert seen.policy[:4, 0, RIGHT].all() and seen.policy[1:, 1, LEFT].all()
    np.testing.assert_array_equal(seen.beta[:, 0], [0.05] * 4 + [1, 0.05])

    mdp, options = FiniteMDP.from_env(env, 0.8), tabulate(model.options, env)
    (P, r), exact = dense(mdp), np.zeros((7, 6))
    beta, best = options.termination, planning.solve(mdp).values[:, None]
    for _ in range(200):
        u = (1 - beta) * exact + beta * best
        exact = np.einsum("soa,sa->so", options.policy, r)
        exact += 0.8 * np.einsum("soa,sat,to->so", options.policy, P, u)
    allowed = options.initiation[:6]
    np.testing.assert_allclose(seen.q[allowed], exact[:6][allowed], atol=0.07)
    assert (exact[5, 1] < best[5] / 3).all()


def test_transferred_options_solve_a_route_that_no_options_do():
    hall = {"layout": ["." * 13], "landmarks": [(0, 0), (0, 12)], "max_episode_steps": 80}
    ends = [Subtask(lambda seen, end=end: seen["position"] == end) for end in (0, 12)]
    errands = gym.make_vec("Errands-v0", 32, **hall)
    model = SubtaskDQN("MultiInputPolicy", errands, ends, ["position"], **QUICK).learn(5000)
    route, places = gym.make_vec("Errands-v0", 32, route=(1, 0, 1), **hall), np.arange(13)
    moved = model.transfer(route).learn(12_000)
    before, after = (x.inspect({"position": places, "task": 0}) for x in (model, moved))
    np.testing.assert_array_equal(before.policy, after.policy)
    assert after.policy[1:, 0, LEFT].all() and after.policy[:-1, 1, RIGHT].all()
    assert score(moved, route, 32, seed=0).mean_return > 0.9
    flat = SubtaskDQN("MultiInputPolicy", route, [], **QUICK).learn(12_000)
    assert score(flat, route, 32, seed=0).mean_return < 0.3

    thawed = model.transfer(route, frozen=False, learning_rate=0.1).learn(200)
    layers = [x.policy.averaged.options[-1].weight for x in (model, moved, thawed)]
    assert torch.equal(layers[0], layers[1]) and not torch.equal(layers[0], layers[2])
    with pytest.raises(ValueError, match="option_inputs"):
        model.transfer(gym.make("FourRooms-v0"))


def test_a_subtask_that_is_never_achieved_is_named_and_stalls_nothing():
    subtasks = [Subtask(lambda s: False, name="rainbow"), Subtask(lambda s: s == 2, name="door")]
    envs = gym.make_vec("GridWorld-v0", 32, layout=["S....G"], max_episode_steps=100)
    with pytest.warns(UserWarning, match=r"never achieved.*: subtask 0 \('rainbow'\)$"):
        model = SubtaskDQN("MlpPolicy", envs, subtasks, **QUICK).learn(6000)
    assert model.times_achieved[0] == 0 < model.times_achieved[1]
    assert score(model, envs, 32, seed=0).mean_length < 8
