import gymnasium as gym
import numpy as np
import pytest

from gym_options import FiniteMDP, planning
from gym_options.agents import QLearning, SMDPQLearning
from gym_options.options import TabularOptions, primitive_options


@pytest.mark.parametrize("length", [1, 2, 20, 1500])
@pytest.mark.parametrize(("cue", "turn"), list(np.ndindex(2, 2)))
def test_only_the_turn_at_the_junction_matters(length, cue, turn):
    env = gym.make("TMaze-v0", length=length)
    assert env.reset(options={"cue": cue})[0] == cue
    steps = [env.step(action)[:4] for action in np.random.default_rng(0).integers(2, size=length)]
    assert steps == [(2, 0, False, False)] * (length - 1) + [(3, 0, False, False)]
    assert env.step(turn)[:4] == (3, 1 if turn == cue else -1, True, False)


def test_cues_are_even_and_seeded():
    env, n = gym.make("TMaze-v0"), 4000
    single = [[env.reset(seed=0)[0]] + [env.reset()[0] for _ in range(n - 1)] for _ in range(2)]
    vector = [gym.make_vec("TMaze-v0", n).reset(seed=0)[0].tolist() for _ in range(2)]
    for cues, again in single, vector:
        assert cues == again and set(cues) == {0, 1}
        assert np.mean(cues) == pytest.approx(0.5, abs=0.03)
    assert env.unwrapped.initial_state_distrib[:3].tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_copies_pay_for_their_own_cues(mode):
    envs = gym.make_vec("TMaze-v0", 50, length=2, autoreset_mode=mode)
    cues, up = envs.reset(seed=0)[0], np.zeros(50, int)
    for _ in range(3):
        assert [set(envs.step(up)[0]) for _ in range(2)] == [{2}, {3}]
        seen, rewards, terminated, _, info = envs.step(up)
        assert terminated.all() and rewards.tolist() == (1 - 2 * cues).tolist()
        assert set(info.get("final_obs", seen)) == {3}
        cues = seen if mode == "SameStep" else envs.step(up)[0]
    assert set(envs.reset(options={"cue": 1})[0]) == {1}


@pytest.mark.parametrize("length", [1, 5])
def test_the_model_knows_the_cue_and_fits_no_table_over_observations(length):
    env = gym.make("TMaze-v0", length=length)
    with pytest.raises(ValueError, match="hidden states"):
        FiniteMDP.from_env(env)
    mdp = FiniteMDP.declared_by(env, gamma=0.9)
    assert planning.solve(mdp).values[:2] == pytest.approx(0.9**length)
    assert env.unwrapped.P[2 * length + 1][0] == [(1, 2 * length + 3, -1, True)]
    with pytest.raises(ValueError, match="shape"):
        planning.evaluate(mdp, np.zeros(4, int))
    with pytest.raises(ValueError, match="states"):
        SMDPQLearning(env, primitive_options(mdp))
    nowhere = TabularOptions(np.ones((4, 1, 2)) / 2, np.ones((4, 1)), np.arange(4)[:, None] < 3)
    with pytest.raises(ValueError, match="no option can start"):
        SMDPQLearning(env, nowhere)


def test_a_table_over_observations_cannot_recall_the_cue():
    env = gym.make("TMaze-v0", length=3)
    model = QLearning(env, learning_rate=0.01, seed=0).learn(8000)
    assert model.q_values.shape == (4, 2)
    assert np.abs(model.q_values[3]).max() < 0.3


def test_frames_show_the_arm_that_pays():
    env = gym.make("TMaze-v0", length=1, render_mode="ansi")
    env.reset(options={"cue": 1})
    assert env.render() == "####\n## #\n#A #\n##G#\n####\n"
    env.step(0), env.step(0)
    assert env.render() == "####\n##A#\n#  #\n##G#\n####\n"
    envs = gym.make_vec("TMaze-v0", 8, render_mode="rgb_array")
    cues, frames = envs.reset(seed=0)[0], envs.render()
    assert [np.array_equal(frame, frames[0]) for frame in frames] == (cues == cues[0]).tolist()


def test_bad_input():
    for length in 0, 2.5, 10**9:
        with pytest.raises(ValueError, match="length must be an integer from 1"):
            gym.make("TMaze-v0", length=length)
    for options in {"cue": 2}, {"start": 0}:
        with pytest.raises(ValueError, match="cue"):
            gym.make("TMaze-v0").reset(options=options)
