"""The loss: against the exact gradient, against PPO's formula, and as a user would change it."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.special import logit, softmax
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.distributions import Bernoulli, Categorical, kl_divergence
from torch.nn.utils import prune

from gym_options import FiniteMDP, planning
from gym_options.agents import A2OC, DQNOC, OptionCritic
from gym_options.agents.deep import losses
from gym_options.agents.deep.actions import actions_of
from gym_options.agents.deep.encoders import EmbeddingLinear, Encoder
from tests.helpers import cosine, random_tables, room

every_agent = pytest.mark.parametrize("kind", [OptionCritic, A2OC, DQNOC])


def small(kind, env="CartPole-v1", **settings):
    short = {"n_steps": 64, "batch_size": 32} if issubclass(kind, OptionCritic) else {}
    return kind("MlpPolicy", env, seed=0, **short | settings)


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
    quiet = dict.fromkeys(["ent_coef", "termination_ent_coef", "learning_rate", "sharing"], 0)
    quiet |= {"max_grad_norm": 1e9, "gamma": 1, "policy_kwargs": {"net_arch": []}}
    if kind is OptionCritic:
        quiet |= {"option_ent_coef": 0, "normalize_advantage": False}
        quiet |= {"n_steps": 600, "n_epochs": 1, "batch_size": 10**6}
    elif kind is A2OC:
        quiet |= {"normalize_values": False, "epsilon": 0, "n_steps": 600}
    else:
        quiet |= {"normalize_values": False, "train_freq": 600}
        quiet |= {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    counted = 0 if margin_only else cost
    for _ in range(0 if kind is OptionCritic else 20):  # Their μ is greedy on its own values.
        q = planning.evaluate_options(mdp, options, mu, deliberation_cost=counted)
        mu = softmax(50 * np.eye(3)[q.argmax(axis=1)], axis=1)
    model = kind("MlpPolicy", gym.make_vec(room().spec, 200), 3, cost, seed=0, **quiet, **settings)
    logits = [np.log(options.policy), logit(options.termination), np.log(mu)]
    q = planning.evaluate_options(mdp, options, mu, deliberation_cost=counted)
    actor, critic = model.policy.network.actor[0], model.policy.network.critic[0]
    with torch.no_grad():
        actor.weight[:] = torch.tensor(np.hstack([logits[0].reshape(8, -1), logits[1]]))
        critic.weight[:] = torch.tensor(np.hstack([q, logits[2]]))
        actor.bias[:], critic.bias[:] = 0, 0
    model.learn(1)
    exact = planning.option_gradient(
        mdp, *logits, **({"margin": cost} if margin_only else {"deliberation_cost": cost})
    )
    update = -actor.weight.grad.cpu().numpy()
    assert cosine(update[:, :12], exact.policy) > (0.85 if "update_all" in settings else 0.97)
    assert cosine(update[:, 12:], exact.termination) > 0.99
    if kind is OptionCritic:
        assert cosine(-critic.weight.grad.cpu().numpy()[:, 3:], exact.mu) > 0.99


def batch_of(**fields):
    return losses.Batch(**dict.fromkeys(losses.Batch._fields) | fields)


def test_clipping_is_ppos():
    torch.manual_seed(0)
    advantage, old, new = torch.randn(500), torch.rand(500) * 0.8 + 0.1, torch.rand(500)
    batch = batch_of(
        advantage=advantage, ending_advantage=advantage, old_log_prob=old.log(), old_beta=old,
        clip_range=torch.tensor(0.2),
    )  # fmt: skip

    def ppo(ratio, gain):
        return -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()

    def slope(loss):
        return torch.autograd.grad(loss, new)[0]

    new.requires_grad_()
    ours, theirs = losses.policy_loss(new.log(), batch), ppo(new / old, advantage)
    torch.testing.assert_close(slope(ours), slope(theirs))
    ending = ppo(new / old, old * advantage.clamp(min=0))
    going_on = ppo((1 - new) / (1 - old), (1 - old) * (-advantage).clamp(min=0))
    torch.testing.assert_close(slope(losses.termination_loss(new, batch)), slope(ending + going_on))


@pytest.mark.parametrize(
    ("space", "width"),
    [
        (spaces.Discrete(3), 3),
        (spaces.MultiDiscrete([2, 4]), 6),
        (spaces.MultiBinary(3), 6),
        (spaces.Box(-1, 1, (2,)), 4),
    ],
)
def test_the_short_formulas_equal_torchs_distributions(space, width):
    torch.manual_seed(0)
    actions, policy = actions_of(space), torch.randn(50, 3, width, requires_grad=True)
    drawn = (distribution := actions.distribution(policy)).sample()
    log_prob, entropy = actions.log_prob_and_entropy(policy, drawn.reshape(50, 3, -1))
    torch.testing.assert_close(log_prob, distribution.log_prob(drawn))
    torch.testing.assert_close(entropy, distribution.entropy())
    slopes = [torch.autograd.grad(x.sum(), policy)[0] for x in (entropy, distribution.entropy())]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("prior", [0.5, 0.1])
def test_the_entropy_terms_equal_torchs(prior):
    torch.manual_seed(0)
    logits, counts = torch.randn(50, 3, requires_grad=True), torch.rand(50)
    batch, first = batch_of(arrived=counts, old_beta=counts), logits[:, 0]
    ours = losses.termination_entropy_loss(first, first.sigmoid(), batch, weight=2, prior=prior)
    ours = ours + losses.option_entropy_loss(logits.softmax(1), logits, batch, weight=3)
    divergence = kl_divergence(Bernoulli(logits=first), Bernoulli(prior)) + np.log(1 - prior)
    theirs = (counts * (2 * divergence - 3 * Categorical(logits=logits).entropy())).mean()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits)[0] for x in (ours, theirs)))


@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3])])
def test_draws_follow_the_probabilities(actions):
    env = gym.wrappers.TransformAction(room(), lambda _: 0, actions)
    model = OptionCritic("MlpPolicy", env, 2, persistence=1, seed=0)
    model.policy.network.critic[-1].bias.data[2] = 1
    drawn, state = model.predict(np.zeros(20_000, int))
    seen = model.inspect(0)
    assert np.mean(state.option == 0) == pytest.approx(seen.mu[0, 0], abs=0.01)
    last = (drawn - actions.start).reshape(20_000, -1)[state.option == 1, -1]
    np.testing.assert_allclose(np.bincount(last) / len(last), seen.policy[0, 1, -3:], atol=0.02)


def test_embeddings_equal_a_linear_layer_on_one_hot_rows():
    space = spaces.Dict(
        a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)), c=spaces.MultiDiscrete([2, 4])
    )
    encoder = Encoder(
        space, extractor_class=None, extractor_kwargs={}, convolve=False, normalize_images=True,
        standardise=False,
    )  # fmt: skip
    layer, seen = EmbeddingLinear(encoder, 5), space.sample()
    row = torch.tensor(spaces.flatten(space, seen)).float()
    features = encoder({key: torch.tensor(part)[None] for key, part in seen.items()})
    torch.testing.assert_close(layer(features)[0], row @ layer.weight + layer.bias)


def restless(kind):
    class Restless(kind):
        level = 0.9

        def loss_terms(self, heads, batch):
            assert heads.q.shape == heads.mu.shape == heads.policy.batch_shape == heads.beta.shape
            term = 100 * (heads.beta - self.level).square().mean()
            return super().loss_terms(heads, batch) | {"restless": term}

    return Restless


@every_agent
def test_a_users_term_is_learned_and_logged(kind):
    model, logged = small(restless(kind), learning_rate=5e-3), {}
    model.set_logger(logger := Logger(None, []))
    logger.dump = lambda step: logged.update(logger.name_to_value)
    assert model.learn(1000).inspect(np.zeros(4)).beta == pytest.approx(0.9, abs=0.05)
    terms = [value for key, value in logged.items() if key.endswith(("_loss", "restless"))]
    assert logged["train/restless"] > 0 and logged["train/loss"] == pytest.approx(sum(terms))


def test_a_term_can_be_replaced_and_must_be_one_number():
    class Blind(OptionCritic):
        def loss_terms(self, heads, batch):
            return super().loss_terms(heads, batch) | {"value_loss": self.term(heads)}

    model = small(Blind)
    model.term = lambda heads: 0 * heads.q.sum()
    assert model.learn(128).inspect(np.ones(4)).q.std() < 1e-5
    model.term = lambda heads: heads.q
    with pytest.raises(ValueError, match="'value_loss' must be a tensor of one number"):
        model.learn(1)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_updates_equal_eager_ones():
    eager, compiled = (
        small(restless(OptionCritic), room(), compile=flag, policy_kwargs={"net_arch": [8]})
        for flag in (False, True)
    )
    for model in eager, compiled:
        model.learn(64)
        model.learning_rate = 1e-2
        model.learn(64)
    np.testing.assert_allclose(
        *(x.policy.parameters_to_vector() for x in (eager, compiled)), atol=2e-4
    )


def test_the_short_way_to_step_adam_equals_its_own():
    short, own = small(OptionCritic), small(OptionCritic)
    own.policy.optimizer.register_step_post_hook(lambda *_: calls.append(1))
    calls = []
    np.testing.assert_allclose(
        *(x.learn(64).policy.parameters_to_vector() for x in (short, own)), atol=1e-5
    )
    assert len(calls) == own._n_updates == 8


@every_agent
def test_an_update_reads_no_array_back(kind, monkeypatch):
    model = small(kind).learn(200)
    for name in "numpy", "cpu", "item", "__bool__", "__float__":
        monkeypatch.setattr(torch.Tensor, name, None)
    before = model._n_updates
    model.train(model.rollout_buffer)
    assert model._n_updates > before


class Normed(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, x):
        return self.norm(x)


@every_agent
def test_hooks_pruning_and_batch_norm(kind):
    model = small(kind, policy_kwargs={"features_extractor_class": Normed})
    network, calls = model.policy.network, []
    for layer in network.actor[0], network.critic[-1]:
        prune.random_unstructured(layer, "weight", 0.5)
    network.actor[2].register_forward_hook(lambda *_: calls.append(1))
    before, norm = network.actor[0].weight.detach().clone(), network.encoder.extractor.norm
    model.learn(600)
    assert calls and ((network.actor[0].weight != before) == (before != 0)).all()
    assert norm.num_batches_tracked == model._n_updates
    assert len(model.options) == 4
    model.freeze_options().learn(200)
    assert norm.num_batches_tracked < model._n_updates


def test_a_broken_term_is_named():
    class Broken(OptionCritic):
        def loss_terms(self, heads, batch):
            return super().loss_terms(heads, batch) | {"mine": (-heads.beta).log().mean()}

    with pytest.raises(ValueError, match=r"in \['mine'"):
        small(Broken).learn(64)
