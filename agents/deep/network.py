"""The network of all deep option-critic agents."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn

from gym_options.agents.deep.actions import Actions, Gaussian
from gym_options.agents.deep.encoders import EmbeddingLinear, Encoder, Features
from gym_options.agents.deep.heads import Heads
from gym_options.agents.deep.scaling import AdvantageScale, ValueScale, weight_and_bias
from gym_options.agents.option_inputs import OptionInputs, check_seen_states

BARRED = -1e9
"""The logit of an option that cannot start. It is finite so that 0 log 0 is 0."""


class Tanh(nn.Tanh):
    """tanh x = 2 σ(2x) - 1, which a CPU computes several times as fast for a large batch."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or (input.is_cpu and input.numel() > 2**14):
            return (2 * input).sigmoid().mul(2).sub(1)
        return input.tanh()


class EncodingNetwork(nn.Module):
    """A network whose options share its `encoder`, or see their inputs through their own."""

    encoder: Encoder
    option_encoder: Encoder | None
    option_inputs: OptionInputs | None

    def follow(self, observations: Any, *, options_too: bool) -> None:
        """Let the standardisation of observations follow a batch of them."""
        if self.option_encoder is not None or options_too:
            self.encoder.update(observations)
        if self.option_encoder is not None and options_too:
            self.option_encoder.update(self.cut(observations))

    def check_seen(self, space: Any) -> None:
        """Refuse observations of which the options would see other states than they learned on."""
        check_seen_states((self.option_encoder or self.encoder).space, self.option_inputs, space)

    def cut(self, observations: Any) -> Any:
        """Return what the options see of some observations."""
        return observations if self.option_inputs is None else self.option_inputs(observations)


class OptionNetwork(EncodingNetwork):
    """An actor that holds the options, and a critic that values them and chooses among them.

    The actor's output row is `[policy of option 0, ..., policy of the last, termination logits]`.
    The critic's is `[standardised values, logits of the policy over options]`, and with `influence`
    also the logits of the influence function. The two share `encoder`, unless the actor has an
    `option_encoder` of its own.

    Attributes:
        greedy: whether the policy over options is ε-greedy on the values, and not learned.
        epsilon: that ε.
        sharing: the share of each option's policy logits and value that is the mean of all.
    """

    epsilon: Tensor
    mixing: Tensor | None

    def __init__(
        self,
        *,
        encoder: Encoder,
        option_encoder: Encoder | None,
        option_inputs: OptionInputs | None,
        actions: Actions,
        n_options: int,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        ortho_init: bool,
        log_std_init: float | None,
        influence: bool,
        greedy: bool,
        sharing: float,
    ) -> None:
        super().__init__()
        self.actions, self.n_options, self.option_inputs = actions, n_options, option_inputs
        self.influence, self.greedy = influence, greedy
        self.sharing = sharing if n_options > 1 else 0.0
        few = n_options <= 32
        mixing = (
            torch.eye(n_options).lerp(torch.tensor(1 / n_options), self.sharing) if few else None
        )
        self.register_buffer("mixing", mixing, persistent=False)
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)
        self.log_std: nn.Parameter | None = None
        if isinstance(actions, Gaussian):
            first = (actions.range / 5).log() if log_std_init is None else log_std_init
            self.log_std = nn.Parameter(torch.zeros(n_options, actions.size) + first)
        self.encoder, self.option_encoder = encoder, option_encoder
        activation_fn = Tanh if activation_fn is nn.Tanh else activation_fn
        self.actor = _layers(
            option_encoder or encoder,
            hidden=net_arch["pi"],
            outputs=n_options * (actions.outputs + 1),
            activation_fn=activation_fn,
        )
        self.critic = _layers(
            encoder,
            hidden=net_arch["vf"],
            outputs=n_options * (2 + influence),
            activation_fn=activation_fn,
        )
        self.value_scale, self.advantage_scale = ValueScale(), AdvantageScale()
        if ortho_init:
            self.apply(lambda module: BasePolicy.init_weights(module, math.sqrt(2)))
        with torch.no_grad():
            for parameter in *self.actor[-1].parameters(), *self.critic[-1].parameters():
                parameter.mul_(0.01)  # Near uniform policies, and even terminations.
            for weights in self.value_layer():
                weights.zero_()  # Until a reward is seen, advantages are then zero, not noise.

    @torch.no_grad()
    def start_options(self, *, persistence: float, termination: float) -> None:
        """Give each option a favourite action, and every option a probability of ending."""
        bias, n = weight_and_bias(self.actor[-1])[1], self.n_options
        bias[-n:] = math.log(termination / (1 - termination))
        if n > 1:
            own = persistence * self.actions.leanings(n).to(bias)
            mean = own.mean(0)
            bias[:-n] += (mean + (own - mean) / (1 - self.sharing)).flatten()  # `_shared` undone.

    @torch.no_grad()
    def merge_policies(self, *, keep: float) -> None:
        """Shrink the differences between the options' policies to the share `keep`."""
        weight, bias = weight_and_bias(layer := self.actor[-1])
        for rows in weight.T if isinstance(layer, EmbeddingLinear) else weight, bias:
            policies = rows[: -self.n_options].unflatten(0, (self.n_options, -1))
            policies.lerp_(policies.mean(0, keepdim=True), 1 - keep)

    def option_modules(self) -> Iterator[nn.Module]:
        """Yield the modules that decide the options' policies and terminations."""
        yield self.actor
        yield self.option_encoder or self.encoder

    def value_layer(self) -> tuple[Tensor, Tensor]:
        """Return the weights and biases of the critic's last layer that make the values."""
        weight, bias = weight_and_bias(layer := self.critic[-1])
        weight = weight.T if isinstance(layer, EmbeddingLinear) else weight
        return weight[: self.n_options], bias[: self.n_options]

    def run_actor(self, seen: Any) -> tuple[Tensor, Tensor, Features | None]:
        """Return `Heads.policy_rows`, the termination logits, and features for `run_critic`."""
        features = (self.option_encoder or self.encoder)(seen)
        rows = self.actor(_input(features))
        n = self.n_options
        policies, terminations = rows.split_with_sizes([n * self.actions.outputs, n], dim=1)
        policies = policies.view(-1, n, self.actions.outputs)
        if self.log_std is not None:
            policies = torch.cat([policies, self.log_std.expand_as(policies)], dim=2)
        shared = features if self.option_encoder is None else None
        return self._shared(policies), terminations, shared

    def _shared(self, own: Tensor) -> Tensor:
        """Mix each option's outputs with the mean of all, so that each learns from all steps."""
        if not self.sharing:
            return own
        if own.dim() == 2 and self.mixing is not None:  # The same, in one operation.
            return own @ self.mixing
        return own.lerp(own.mean(1, keepdim=True), self.sharing)

    def run_critic(self, observations: Any, features: Features | None) -> tuple[Tensor, Tensor]:
        """Return the standardised values, and the scores by which options are chosen.

        The scores are μ's logits, or the values if `greedy`. An influence l scales μ to
        μ l / Σ μ l (thesis 5.5).
        """
        rows = self.critic(_input(self.encoder(observations) if features is None else features))
        q, scores, *influence = rows.chunk(2 + self.influence, dim=1)
        q = self._shared(q)
        if self.influence:
            scores = scores + nn.functional.logsigmoid(influence[0])
        return q, q.detach() if self.greedy else scores

    def forward(self, observations: Any, allowed: Tensor | None = None) -> Heads:
        """Return the heads; `allowed[i, o]` says which options can start, and None is all."""
        policy_rows, termination_logits, features = self.run_actor(self.cut(observations))
        q, scores = self.run_critic(observations, features)
        if self.greedy:
            scores = epsilon_greedy(scores, allowed, self.epsilon).log().clamp(min=BARRED)
        elif allowed is not None:
            scores = scores.where(allowed, BARRED)
        return Heads(policy_rows, termination_logits, q, scores, self.actions, self.value_scale)


def epsilon_greedy(q: Tensor, allowed: Tensor | None, epsilon: Tensor | float) -> Tensor:
    """μ(o | s): 1 - ε shared among the best options that can start, and ε among all that can.

    It is `_choosing.epsilon_greedy_probabilities` in torch, for compiled and exported graphs.
    """
    allowed = torch.ones_like(q, dtype=torch.bool) if allowed is None else allowed
    q = q.where(allowed, -math.inf)
    best = q == q.amax(1, keepdim=True)
    greedy, uniform = (x / x.sum(1, keepdim=True).clamp(min=1) for x in (best, allowed))
    return greedy.lerp(uniform, epsilon)


def _layers(
    encoder: Encoder, *, hidden: list[int], outputs: int, activation_fn: type[nn.Module]
) -> nn.Sequential:
    layers = create_mlp(1 if encoder.n_hot else encoder.size, outputs, hidden, activation_fn)
    if encoder.n_hot:
        layers[0] = EmbeddingLinear(encoder, [*hidden, outputs][0])
    return nn.Sequential(*layers)


def _input(features: Features) -> Features | Tensor | None:
    """Return what the first of `_layers` takes."""
    return features.dense if features.hot is None else features
