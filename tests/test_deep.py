import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.special import logit
from stable_baselines3 import A2C, PPO
from stable_baselines3.common import callbacks, logger
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from gym_options import FiniteMDP, planning
from gym_options.agents import A2OC, DQNOC, OptionCritic, OptionCriticPolicy
from gym_options.agents.deep.losses import Batch, Coefficients, ascent
from gym_options.experiments import run_episode, score
from gym_options.options import tabulate
from gym_options.wrappers import AugmentedStateWrapper, SMDPWrapper
from tests.helpers import Constant, cosine, offset, random_tables, room

every_agent = pytest.mark.parametrize("kind", [OptionCritic, A2OC, DQNOC])


def steps_to_goal(model):
    return score(model, gym.make_vec("FourRooms-v0", 1000), 1000, seed=0)


def parameters(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().numpy()


def test_the_main_job():
    model = OptionCritic("MlpPolicy", gym.make("FourRooms-v0"), n_options=4, seed=0).learn(60_000)
    result = steps_to_goal(model)
    assert (
        result.mean_length <= 14 and result.mean_duration >= 3 and (result.usage > 0.1).sum() >= 2
    )
    mdp = FiniteMDP.from_env(gym.make("FourRooms-v0"))
    assert (
        mdp.start @ planning.solve(mdp, model.options).values
        > 0.99 * mdp.start @ planning.solve(mdp).values
    )
    env = SMDPWrapper(gym.make("FourRooms-v0"), model.options)
    env.reset(seed=0)
    assert env.step(0)[4]["duration"] >= 1


@pytest.mark.parametrize(("kind", "steps"), [(A2OC, 40_000), (DQNOC, 12_000)])
def test_short_learning(kind, steps):
    env = gym.make_vec(room().spec, 8 if kind is A2OC else 2)
    assert score(kind("MlpPolicy", env, seed=0).learn(steps), room(), 200, seed=0).mean_length < 4


def test_solves_the_robot_and_swings_the_pendulum():
    robot = OptionCritic("MlpPolicy", gym.make_vec("ColoredRooms-v0", 8), seed=0).learn(60_000)
    assert score(robot, gym.make("ColoredRooms-v0"), 30, seed=0).mean_length < 30
    pendulum = OptionCritic("MlpPolicy", make_vec_env("Pendulum-v1", 4), gamma=0.9, seed=0).learn(
        60_000
    )
    assert score(pendulum, make_vec_env("Pendulum-v1", 10), 10, True, seed=0).mean_return > -500


@pytest.mark.parametrize(
    ("kind", "settings"), [(PPO, {"n_steps": 128, "learning_rate": 2e-3}), (A2C, {})]
)
def test_stock_algorithms_learn_options(kind, settings, tmp_path):
    def make():
        return AugmentedStateWrapper(room(), n_options=3, deliberation_cost=0.05)

    model = kind(OptionCriticPolicy, make_vec_env(make, 4), seed=0, **settings).learn(8000)
    model.save(tmp_path / "model")
    episodes = [run_episode(kind.load(tmp_path / "model"), make(), seed) for seed in range(3)]
    assert all(episode.switches[0] and episode.options.min() >= 0 for episode in episodes)
    assert score(model, make(), 200, seed=0).mean_length < 4


def test_augmented_probabilities_sum_to_one():
    env = AugmentedStateWrapper(room(), 2)
    policy = OptionCriticPolicy(env.observation_space, env.action_space, lambda _: 0.0)
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    triples = [(1, o, a) for o in range(2) for a in range(4)]
    for last, actions in (2, triples), (1, triples + [(0, 0, a) for a in range(4)]):
        seen = {
            "observation": torch.full((len(actions),), 3),
            "option": torch.full((len(actions),), last),
        }
        assert policy.evaluate_actions(seen, torch.tensor(actions))[
            1
        ].exp().sum().item() == pytest.approx(1)
    kind = PPO(
        OptionCriticPolicy, AugmentedStateWrapper(gym.make("Pendulum-v1"), 3), n_steps=64, seed=0
    ).learn(64)
    assert kind.action_space.contains(kind.predict(kind.observation_space.sample())[0])


@pytest.mark.parametrize("continuous", [False, True])
def test_loss_gradients_equal_autograd(continuous):
    rng, n, o = np.random.default_rng(0), 64, 3
    old, critic = (rng.normal(0, 0.5, (n, o * k)).astype(np.float32) for k in (5, 2))
    actor = old + rng.normal(0, 0.2, old.shape).astype(np.float32)
    action = (rng.normal(size=(n, 2)) if continuous else rng.integers(4, size=(n, 1))).astype(
        np.float32
    )
    weight, advantage = (
        rng.random((n, o), dtype=np.float32),
        rng.normal(size=(n, o)).astype(np.float32),
    )
    batch = Batch(
        action,
        rng.integers(o + 1, size=n),
        rng.integers(o, size=n),
        weight,
        advantage,
        *rng.normal(size=(2, n, o)),
        old,
        rng.dirichlet([9] * o, n),
    )
    c = Coefficients(0.1, 2.0, 0.2, 0.5, 0.03, 0.05, 0.07, 0.3, continuous)
    ours = np.zeros_like(actor), np.zeros_like(critic)
    ascent(batch, np.arange(n), actor, critic, c, *ours, np.empty((4, 5 * o)), np.zeros(4))

    b, outputs = (
        Batch(*map(torch.tensor, batch)),
        [torch.tensor(x, requires_grad=True) for x in (actor, critic)],
    )
    dist, last, running = torch.distributions, b.last_option[:, None] % o, b.last_option < o

    def heads(rows):
        p = rows[:, :-o].reshape(n, o, 4)
        pi = (
            dist.Independent(dist.Normal(p[..., :2], p[..., 2:].exp()), 1)
            if continuous
            else dist.Categorical(logits=p)
        )
        return (
            pi.log_prob(b.action[:, None] if continuous else b.action),
            pi.entropy(),
            rows[:, -o:].gather(1, last)[:, 0].sigmoid(),
        )

    def clipped(ratio, gain):
        return torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).sum()

    (log_pi, entropy, beta), (old_log_pi, _, old_beta) = heads(outputs[0]), heads(b.old_actor)
    overlap = (old_log_pi - old_log_pi.gather(1, b.option[:, None])).exp().clamp(max=1) * (
        torch.arange(o) != b.option[:, None]
    )
    total = (
        clipped((log_pi - old_log_pi).exp(), 2 * b.weight * b.advantage - 0.3 / 2 * overlap)
        + 0.03 * (b.weight * entropy).sum()
    )
    gain = -2 * (b.option_advantage.gather(1, last)[:, 0] + 0.1) * running
    total += clipped(beta / old_beta, old_beta * gain.clamp(min=0)) + clipped(
        (1 - beta) / (1 - old_beta), (1 - old_beta) * (-gain).clamp(min=0)
    )
    total += (
        0.05 * (dist.Bernoulli(beta).entropy() * running).sum()
        - 0.5 * (b.weight * (outputs[1][:, :o] - b.target) ** 2).sum()
    )
    mu, choosing = dist.Categorical(logits=outputs[1][:, o:]), torch.where(running, old_beta, 1)
    total += (
        clipped(mu.probs / b.old_mu, 2 * choosing[:, None] * b.old_mu * b.option_advantage)
        + 0.07 * (choosing * mu.entropy()).sum()
    )
    for mine, theirs in zip(ours, torch.autograd.grad(total, outputs), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (OptionCritic, {}),
        (OptionCritic, {"cost_discount": 0}),
        (OptionCritic, {"update_all": True}),
        (A2OC, {}),
        (A2OC, {"cost_discount": 0}),
        (DQNOC, {}),
    ],
)
def test_mean_update_follows_the_exact_gradient(kind, settings):
    """A network with no hidden layer is a table. With gamma = 1, visits are the exact weighting."""
    mdp, cost = FiniteMDP.from_env(room(), 1), 0.3
    (options, mu), margin_only = random_tables(mdp), kind is DQNOC or "cost_discount" in settings
    quiet = {
        "ent_coef": 0,
        "termination_ent_coef": 0,
        "learning_rate": 0,
        "max_grad_norm": 1e9,
        "gamma": 1,
    }
    if kind is OptionCritic:
        quiet |= dict.fromkeys(
            ["option_ent_coef", "usage_ent_coef", "diversity_coef", "normalize_advantage"], 0
        )
        quiet |= {"n_steps": 600, "n_epochs": 1, "batch_size": 10**6}
    else:
        mu = np.full_like(mu, 1 / 3)
        quiet |= {"normalize_values": False} | (
            {"epsilon": 1, "n_steps": 600}
            if kind is A2OC
            else {"exploration_final_eps": 1, "train_freq": 600}
        )
    model = kind(
        "MlpPolicy",
        gym.make_vec(room().spec, 400),
        3,
        cost,
        policy_kwargs={"net_arch": []},
        seed=0,
        **quiet,
        **settings,
    )
    logits = [np.log(options.policy), logit(options.termination), np.log(mu)]
    q = planning.evaluate_options(mdp, options, mu, deliberation_cost=0 if margin_only else cost)
    actor, critic = model.policy.network.actor[0], model.policy.network.critic[0]
    with torch.no_grad():
        for layer, columns in (
            (actor, [logits[0].reshape(8, -1), logits[1]]),
            (critic, [q, logits[2]]),
        ):
            layer.weight[:], layer.bias[:] = torch.tensor(np.hstack(columns).T), 0
    model.learn(1)
    exact = planning.option_gradient(
        mdp, *logits, **({"margin": cost} if margin_only else {"deliberation_cost": cost})
    )
    update = -actor.weight.grad.numpy().T
    assert cosine(update[:, :12], exact.policy) > (0.85 if "update_all" in settings else 0.97)
    assert cosine(update[:, 12:], exact.termination) > 0.99
    if kind is OptionCritic:
        assert cosine(-critic.weight.grad.numpy().T[:, 3:], exact.mu) > 0.99


@every_agent
def test_time_limits_bootstrap(kind):
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(Constant(), 2), 4)
    model = kind(
        "MlpPolicy",
        env,
        2,
        0.0,
        gamma=0.8,
        seed=0,
        **({"n_steps": 16} if kind is OptionCritic else {}),
    ).learn(8000)
    network = model.policy.network
    assert network.values(
        network.judge(model.policy.features(torch.zeros(1)))
    ).max().item() == pytest.approx(5, abs=0.15)


def dict_env():
    space = gym.spaces.Dict({"cell": gym.spaces.Discrete(8), "twice": gym.spaces.Box(0, 14, (1,))})
    return gym.wrappers.TransformObservation(
        room(max_episode_steps=5), lambda s: {"cell": s, "twice": np.float32([2 * s])}, space
    )


@every_agent
@pytest.mark.parametrize(
    ("policy", "make"),
    [
        ("MlpPolicy", lambda: gym.make("Pendulum-v1")),
        ("CnnPolicy", lambda: room(obs_type="pixels", max_episode_steps=5)),
        ("MultiInputPolicy", dict_env),
    ],
)
def test_every_head_learns_on_every_space_and_reloads(kind, policy, make, tmp_path):
    model = kind(
        policy,
        make(),
        seed=0,
        **({"n_steps": 64, "influence": True} if kind is OptionCritic else {}),
    )
    before = [p.clone() for p in model.policy.parameters()]
    model.learn(200).save(tmp_path / "model")
    assert not any(map(torch.equal, before, model.policy.parameters()))
    assert (before[-1] != list(model.policy.parameters())[-1])[
        : 12 if kind is OptionCritic else 4
    ].all()
    ours, loaded = (run_episode(m, make(), seed=1) for m in (model, kind.load(tmp_path / "model")))
    np.testing.assert_equal((ours.actions, ours.options), (loaded.actions, loaded.options))
    assert make().action_space.contains(model.options[1].policy(ours.observations[0]))


@every_agent
def test_callbacks_normalisation_logs_and_resuming(kind, tmp_path):
    def train(callback=None):
        model = kind("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 2)), seed=0)
        model.set_logger(logger.configure(str(tmp_path), ["csv"]))
        return model.learn(1024, callback)

    evaluation = callbacks.EvalCallback(
        VecNormalize(make_vec_env("CartPole-v1")), eval_freq=100, verbose=0
    )
    watched, model = train(evaluation), train()
    np.testing.assert_array_equal(parameters(watched), parameters(model))
    header = (tmp_path / "progress.csv").read_text().splitlines()[0]
    assert all(
        key in header
        for key in (
            "options/mean_duration",
            "options/usage_3",
            "options/termination_rate",
            "ep_rew_mean",
        )
    )
    model.save(tmp_path / "model")
    loaded = kind.load(tmp_path / "model", make_vec_env("CartPole-v1", 4))
    assert loaded.policy.network.value_scale == model.policy.network.value_scale != 1
    assert loaded.learn(512, reset_num_timesteps=False).num_timesteps == 1536
    assert evaluate_policy(loaded, Monitor(gym.make("CartPole-v1")), 2)[0] > 5
    if kind is DQNOC:
        assert loaded.learn(4).exploration_rate == 0.05


def test_initiation_masks_hold_in_training_and_in_predict():
    allowed = np.eye(2, dtype=bool)[np.arange(8) % 2]
    model = OptionCritic("MlpPolicy", room(), 2, initiation=allowed, seed=0).learn(1000)
    assert model.predict(np.arange(8))[1].option.tolist() == [0, 1] * 4
    np.testing.assert_array_equal(tabulate(model.options, room()).initiation, allowed)
    rollout = model.collect_rollout(model._init_callback(None))
    assert allowed[rollout.observations[:512], rollout.option][rollout.switched].all()
    assert (rollout.last_option[1:][rollout.next_row[:-1] < 0] == 2).all()
    with pytest.raises(ValueError, match="no option can start"):
        OptionCritic("MlpPolicy", room(), 2, initiation=lambda s: [0, 0]).learn(1)


@every_agent
def test_frozen_options_stay_while_the_choice_learns(kind, tmp_path):
    model = kind("MlpPolicy", room(), seed=0).learn(600).freeze_options()
    model.save(tmp_path / "model")
    resumed = kind.load(tmp_path / "model", room(goal=(1, 1))).learn(600)
    np.testing.assert_equal(*(tabulate(m.options, room()).tables for m in (model, resumed)))
    assert (parameters(model) != parameters(resumed)).any()


@every_agent
def test_bad_input(kind, tmp_path):
    for arguments, message in [
        (("MlpPolicy", room(), 0), "n_options"),
        (("MlpPolicy", room(), 2, -1), "deliberation_cost"),
        (("Mlp", room()), "policy must be one of"),
        (("CnnPolicy", room()), "image observations"),
        (("MlpPolicy", "Blackjack-v1"), "got Tuple"),
        (("MlpPolicy", offset(room())), "must start at 0"),
        (("MultiInputPolicy", AugmentedStateWrapper(room(), 2)), "Discrete action space"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(*arguments)
    with pytest.raises(ValueError, match="NaN or infinite reward"):
        kind("MlpPolicy", Constant(float("nan"))).learn(200)
    blind = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x * np.nan, None)
    with pytest.raises(ValueError, match="loss is NaN"):
        (model := kind("MlpPolicy", blind)).learn(200)
    assert np.isfinite(parameters(model)).all()
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="spaces do not match"):
        kind.load(tmp_path / "model", room())


def test_actions_that_start_at_one():
    env = gym.wrappers.FlattenObservation(offset(room()))
    assert (
        score(OptionCritic("MlpPolicy", env, seed=0).learn(6000), env, 100, seed=0).mean_length
        < 4.5
    )
