"""The terms of the deep option-critics' loss. Each is a mean over a batch of steps.

A step began in the state s, which the option `last_option` arrived in. The option o, the same one
or a new one, then took the action a. The first three terms are those of the option-critic gradient
(Theorem 5.2 of Bacon, 2018); a bar marks what is fixed while the network changes.

An entropy -Σ p log p is differentiated with log p held fixed. That is exact, since Σ ∇p = 0.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gym_options.agents.deep.heads import Heads, of_option


class Batch(NamedTuple):
    """What is fixed about some steps while the network changes. `i` counts them.

    Advantages are divided by a measure of their size, so no term depends on the rewards' units.

    Attributes:
        observations: the states s, as the network takes them.
        allowed: `[i, o]`, which options can start there; None is all.
        action: `[i, :]`, counted from 0.
        option: `[i]`, the option o that took the action.
        last_option: `[i]`, the option that arrived; 0 at the start of an episode.
        arrived: `[i]`, 1 if an option arrived, and 0 at the start of an episode.
        target: `[i]`, the return that Q(s, o) should be, standardised like `Heads.standard_q`.
        advantage: `[i]`, the action's advantage within the option.
        ending_advantage: `[i]`, V(s) - Q(s, last_option) - η, or 0 at the start of an episode.
        option_advantage: `[i, o]`, Q(s, o) - V(s).
        old_log_prob: `[i]`, log π(a | s, o) before the updates.
        old_beta: `[i]`, β(s, last_option) then, or 1 at the start of an episode.
        old_mu: `[i, o]`, μ(o | s) then.
        clip_range: PPO's ε, as one number; None if nothing is clipped.
        value_bounds: `[i, 2]`, how far Q(s, o) may move under PPO's `clip_range_vf`, standardised.
        others: the same step as every option sees it, where a term needs that.
        replay: `DQNOC`'s replayed steps.
    """

    observations: Any
    allowed: Tensor | None
    action: Tensor
    option: Tensor
    last_option: Tensor
    arrived: Tensor
    target: Tensor
    advantage: Tensor
    ending_advantage: Tensor
    option_advantage: Tensor
    old_log_prob: Tensor
    old_beta: Tensor
    old_mu: Tensor
    clip_range: Tensor | None = None
    value_bounds: Tensor | None = None
    others: Others | None = None
    replay: Replay | None = None


def take_steps(record: Any, rows: Tensor) -> Any:
    """Return some rows of a `Batch`, or of any of its parts."""
    if isinstance(record, Tensor):
        return record.index_select(0, rows) if record.dim() else record
    if isinstance(record, dict):
        return {key: take_steps(part, rows) for key, part in record.items()}
    if isinstance(record, Batch | Others):
        return type(record)(*(take_steps(part, rows) for part in record))
    return record


def split_steps(record: Any, n: int) -> list[Any]:
    """Split a `Batch` into `n` of nearly equal size."""
    if isinstance(record, Tensor) and record.dim():
        return list(record.tensor_split(n))
    if isinstance(record, dict):
        columns = zip(*(split_steps(part, n) for part in record.values()), strict=True)
        return [dict(zip(record, parts, strict=True)) for parts in columns]
    if isinstance(record, Batch | Others):
        columns = zip(*(split_steps(part, n) for part in record), strict=True)
        return [type(record)(*parts) for parts in columns]
    return [record] * n


class Others(NamedTuple):
    """Arrays `[i, o]` for the options that did not take a step, as if they had.

    Attributes:
        weight: w = min(1, π(a | s, o') / π(a | s, o)), and 0 for the option o that took it.
        old_log_prob: log π(a | s, o') before the updates.
        target, advantage: as in `Batch`; None unless every option learns from each step.
    """

    weight: Tensor
    old_log_prob: Tensor
    target: Tensor | None = None
    advantage: Tensor | None = None


class Replay(NamedTuple):
    """Steps from a replay buffer.

    Attributes:
        observations, option, target: as in `Batch`.
        only: whether the fresh steps have been learned from already.
        standard_q: `[i]`, the network's standardised Q(s, o), with gradients.
    """

    observations: Any
    option: Tensor
    target: Tensor
    only: bool
    standard_q: Tensor | None = None


def surrogate(
    probability: Tensor, *, old: Tensor | None, advantage: Tensor, reach: Tensor | None
) -> Tensor:
    """-min(p Ā, p̄ Ā + reach |Ā|), as a mean over the steps and a sum over any further axis.

    A probability p earns its advantage until it has moved from its `old` value p̄ by `reach`. For
    a ratio of probabilities, whose p̄ is 1 (None), and the reach ε, this is PPO's clipped loss.
    """
    weight = advantage / -advantage.shape[0]
    loss = probability * weight
    if reach is not None:
        before = weight if old is None else old * weight
        loss = loss.clamp(min=torch.addcmul(before, reach, weight.abs(), value=-1))
    return loss.sum()


def policy_loss(log_prob: Tensor, batch: Batch) -> Tensor:
    """-π(a | s, o) / π̄(a | s, o) Ā(s, o, a), whose gradient is -∇ log π Ā at the start."""
    ratio = (log_prob - batch.old_log_prob).exp()
    return surrogate(ratio, old=None, advantage=batch.advantage, reach=batch.clip_range)


def termination_loss(beta: Tensor, batch: Batch) -> Tensor:
    """β(s, o) (Q̄(s, o) - V̄(s) + η), for the option that arrived.

    Clipping lets the probability of the better choice, to end or to go on, grow by the share ε.
    """
    advantage, old, reach = batch.ending_advantage, batch.old_beta, batch.clip_range
    if reach is not None:
        reach = reach * (old - advantage.signbit().float()).abs()
    return surrogate(beta, old=old, advantage=advantage, reach=reach)


def option_loss(mu: Tensor, batch: Batch) -> Tensor:
    """-β̄(s, last option) Σ_o μ(o | s) (Q̄(s, o) - V̄(s)): choices count where options end."""
    advantage = batch.old_beta.unsqueeze(1) * batch.option_advantage
    reach = None if batch.clip_range is None else batch.clip_range * batch.old_mu
    return surrogate(mu, old=batch.old_mu, advantage=advantage, reach=reach)


def value_loss(heads: Heads, batch: Batch, *, weight: float = 1.0) -> Tensor:
    """weight (Q(s, o) - Ḡ)², for the return G, both standardised."""
    q = of_option(heads.standard_q, batch.option)
    if batch.value_bounds is not None:
        q = q.clamp(min=batch.value_bounds[:, 0], max=batch.value_bounds[:, 1])
    loss = functional.mse_loss(q, batch.target)
    return loss if weight == 1 else weight * loss


def replay_loss(replay: Replay) -> Tensor:
    """The Huber loss of Q(s, o) - (r + γ Ū(s', o)), both standardised, as in DQN."""
    assert replay.standard_q is not None
    return functional.smooth_l1_loss(replay.standard_q, replay.target)


def entropy_loss(entropy: Tensor, *, weight: Tensor | float) -> Tensor:
    """-weight H(π(· | s, o))."""
    return entropy @ (torch.full_like(entropy, -1 / entropy.shape[0]) * weight)


def termination_entropy_loss(
    logit: Tensor, beta: Tensor, batch: Batch, *, weight: float, prior: float
) -> Tensor:
    """weight KL(β ‖ prior) up to a constant, for the option that arrived.

    For a prior of ½ that is -weight H(β), where H(β) = log(1 + e^logit) - β logit.
    """
    logit, weights = logit.detach(), batch.arrived * (weight / beta.shape[0])
    lead = logit if prior == 0.5 else logit - math.log(prior / (1 - prior))
    return beta @ (weights * lead) - functional.softplus(logit) @ weights


def option_entropy_loss(mu: Tensor, logits: Tensor, batch: Batch, *, weight: float) -> Tensor:
    """-weight β̄(s, last option) H(μ(· | s))."""
    weights = batch.old_beta.unsqueeze(1) * (weight / mu.shape[0])
    return (mu * (weights * logits.detach().log_softmax(1))).sum()


def usage_loss(heads: Heads, batch: Batch) -> Tensor:
    """`termination_loss` and `option_loss` with -log(the option's share of the steps) for Q(s, o).

    That is the gradient of the shares' entropy: an option that takes most of the steps learns to
    end, and the idle ones to be chosen.
    """
    n_options = heads.mu_logits.shape[1]
    rarity = -(functional.one_hot(batch.option, n_options).sum(0) + 1.0).log()
    advantage = rarity - (batch.old_mu @ rarity).unsqueeze(1)
    ending = -of_option(advantage, batch.last_option) * batch.arrived
    batch = batch._replace(option_advantage=advantage, ending_advantage=ending)
    beta = of_option(heads.beta, batch.last_option)
    return termination_loss(beta, batch) + option_loss(heads.mu, batch)


def inconsistency(log_mu: Tensor, other_log_mu: Tensor) -> Tensor:
    """KL(μ ‖ μ') + KL(μ' ‖ μ), for μ' at a state that differs only in what the options see.

    It leaves the options to react to what they see, and the choice among them to the rest.
    """
    return ((log_mu.exp() - other_log_mu.exp()) * (log_mu - other_log_mu)).sum(1).mean()


def _others_surrogate(heads: Heads, batch: Batch, advantage: Tensor | float) -> Tensor:
    """-Σ_o' w̄(o') π(a | s, o') / π̄(a | s, o') advantage(o'), clipped as in `policy_loss`."""
    assert batch.others is not None
    log_prob, _ = heads.actions.log_prob_and_entropy(heads.policy_rows, batch.action.unsqueeze(1))
    ratio = (log_prob - batch.others.old_log_prob).clamp(max=20).exp()
    advantage = batch.others.weight * advantage
    return surrogate(ratio, old=None, advantage=advantage, reach=batch.clip_range)


def other_policies_loss(heads: Heads, batch: Batch) -> Tensor:
    """`policy_loss` for each option that did not take the step, weighted by w̄."""
    assert batch.others is not None and batch.others.advantage is not None
    return _others_surrogate(heads, batch, batch.others.advantage)


def other_values_loss(heads: Heads, batch: Batch) -> Tensor:
    """`value_loss` for each option that did not take the step, weighted by w̄."""
    assert batch.others is not None and batch.others.target is not None
    return (batch.others.weight * (heads.standard_q - batch.others.target).square()).sum(1).mean()


def overlap(heads: Heads, batch: Batch) -> Tensor:
    """The mean over the other options of w̄ π(a | s, o') / π̄(a | s, o').

    Its mean over actions is Σ_a min(π(a | s, o'), π(a | s, o)): 1 less their total variation.
    """
    n_others = max(heads.mu_logits.shape[1] - 1, 1)
    return _others_surrogate(heads, batch, -1 / n_others)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """The mean of ρ - 1 - log ρ, which estimates KL(π̄ ‖ π) from the ratios ρ = π / π̄."""
    return (log_ratio.expm1() - log_ratio).mean()
