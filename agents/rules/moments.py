"""The sums behind SMDP-LSTD and linear option expectation models.

For each option that runs k steps from φ to φ' and collects R:

    phi_phi += φ φᵀ        phi_next += γ^k φ φ'ᵀ        phi_reward += R φ
"""

from typing import Any, NamedTuple

from gym_options._encoding import Floats
from gym_options._sampling import Stream
from gym_options.agents.rules.events import START, STEP, TERMINATED
from gym_options.agents.rules.execution import Execution, act, collect, draw_option, ends, start
from gym_options.agents.rules.weights import FeatureSlots, locate


class Memory(NamedTuple):
    """Each sum has a block for each option, or one block for all."""

    features: Any
    options: Any
    mu: Floats
    execution: Execution
    phi_phi: Floats
    phi_next: Floats
    phi_reward: Floats
    scratch: Floats
    gamma: float


def _add_outer(features: FeatureSlots, sums: Floats, left: int, right: int, scale: float) -> None:
    """sums += scale φ(left) φ(right)ᵀ"""
    for k in range(features.counts[left]):
        row, weight = features.indices[left, k], features.values[left, k] * scale
        for j in range(features.counts[right]):
            sums[row, features.indices[right, j]] += weight * features.values[right, j]


def accumulate(m: Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
    """Follow μ, and add each finished option to the sums."""
    now, features = m.execution.now[0], m.features
    if event != START:
        collect(now, reward, m.gamma)
    if event != STEP or ends(m.options, now, observation, stream):
        state, began = locate(features, observation, now.state), now.state
        if event != START:
            block = now.option % len(m.phi_reward)
            _add_outer(features, m.phi_phi[block], began, began, 1.0)
            if event != TERMINATED:
                _add_outer(features, m.phi_next[block], began, state, now.discount)
            for k in range(features.counts[began]):
                row, phi = features.indices[began, k], features.values[began, k]
                m.phi_reward[block, row] += phi * now.reward
        if event >= TERMINATED:
            return 0
        start(now, draw_option(m.options, m.mu, observation, m.scratch, stream), state)
    return act(m.options, m.execution, observation, stream)
