"""Every option's model, (3.1) and (3.2), from the steps of a flat behaviour b.

    r(s, o)    += α ρ (r + γ (1 - β(s', o)) r(s', o) - r(s, o))
    p(s, o, x) += α ρ (γ (1 - β(s', o)) p(s', o, x) + γ β(s', o) 1[x = s'] - p(s, o, x))

ρ is π(a | s, o) / b(a | s), and α ρ is cut off at 1.
"""

from typing import Any, NamedTuple

from gym_options._encoding import Floats, Ints
from gym_options._sampling import Stream, categorical
from gym_options.agents.rules.equations import discount_after
from gym_options.agents.rules.events import START, STEP
from gym_options.agents.rules.execution import Execution, take
from gym_options.agents.rules.weights import row_of


class Memory(NamedTuple):
    """`models[s, o]` is p(s, o, ·) and then r(s, o). α is `visits[s] ** -power`."""

    options: Any
    behaviour: Floats
    execution: Execution
    models: Floats
    visits: Ints
    gamma: float
    power: float


def _update(m: Memory, reward: float, discount: float, next_state: int) -> None:
    state, action = m.execution.now[0].state, m.execution.now[0].action
    m.visits[state] += 1
    alpha_over_b = m.visits[state] ** -m.power / row_of(m.behaviour, state)[action]
    for o in range(m.models.shape[1]):
        step = min(alpha_over_b * row_of(m.options.policy, state)[o, action], 1.0)
        if step:
            beta = row_of(m.options.termination, next_state)[o]
            model, next_model = m.models[state, o], m.models[next_state, o]
            for j in range(len(model)):
                model[j] += step * (discount * (1 - beta) * next_model[j] - model[j])
            model[next_state] += step * discount * beta
            model[len(model) - 1] += step * reward


def model_learning(m: Memory, state: int, reward: float, event: int, stream: Stream) -> int:
    """Update all the models from the last step, then act by the behaviour."""
    if event != START:
        _update(m, reward, discount_after(event, m.gamma), state)
        if event != STEP:
            return 0
    m.execution.now[0].state = state
    return take(m.execution, 0, categorical(row_of(m.behaviour, state), stream))
