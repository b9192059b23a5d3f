import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_options import FiniteMDP, planning
from gym_options.agents import QLearning
from gym_options.options import Option, known_tables, tabulate
from gym_options.wrappers import AugmentedMDPWrapper, SMDPWrapper
from tests.helpers import Constant, room


def durations(option, n):
    env = SMDPWrapper(Constant(), [option])
    env.reset(seed=0)
    return [env.step(0)[4]["duration"] for _ in range(n)]


def test_constant_and_default_terminations():
    assert np.mean(durations(Option(lambda s: 0, 0.25), 4000)) == pytest.approx(4, abs=0.2)
    assert durations(Option(lambda s: 0, max_steps=5), 3) == [5, 5, 5]
    assert (known_tables([Option(lambda s: 0, 0.25)], room()).termination == 0.25).all()
    for bad in 1.5, np.nan, "soon", None:
        with pytest.raises(ValueError, match="termination"):
            Option(lambda s: 0, bad)


def test_an_option_from_a_greedy_agent_is_as_good_as_the_agent():
    env = room(slip_prob=0)
    option = Option.from_model(QLearning(env, seed=0).learn(20_000), until=lambda s: s == 4)
    mdp, tables = FiniteMDP.from_env(env), tabulate([Option.from_model(option.policy.model)], env)
    np.testing.assert_allclose(planning.solve(mdp, tables).values, planning.solve(mdp).values)
    wrapped = SMDPWrapper(env, [option])
    wrapped.reset(options={"start": (1, 3)})
    assert wrapped.step(0)[0] == 4


def test_a_models_state_starts_afresh_with_the_option():
    class Counter:
        def predict(self, observation, state, deterministic):
            return np.array(int(state is None)), "begun"

    option = Option.from_model(Counter(), max_steps=3)
    env = SMDPWrapper(Constant(), [option], record_transitions=True)
    env.reset()
    for _ in range(2):
        assert [x.action for x in env.step(0)[4]["transitions"]] == [1, 0, 0]


def test_a_model_sees_through_its_normaliser():
    envs = VecNormalize(make_vec_env("Pendulum-v1"))
    envs.obs_rms.mean += 5
    model, raw = PPO("MlpPolicy", envs, seed=0), np.float32([1, 0, 2])
    expected = model.predict(envs.normalize_obs(raw), deterministic=True)[0]
    assert (
        Option.from_model(model).policy(raw) == expected != model.predict(raw, None, None, True)[0]
    )


def test_each_copy_of_an_env_gets_its_own_options():
    def options(env):
        return [Option(lambda s: 3, lambda s: env.unwrapped.state == 2)]

    first = SMDPWrapper(gym.make("GridWorld-v0", layout="S....G"), options)
    for env in gym.make(first.spec), first:
        env.reset()
        assert env.step(0)[0] == 2
    assert len(AugmentedMDPWrapper(room(), options, lambda s: 0).options) == 1


def test_a_state_in_place_of_until_is_refused_by_that_name():
    with pytest.raises(ValueError, match="until, as a probability, must"):
        Option.from_model(QLearning("FourRooms-v0"), until=25)
