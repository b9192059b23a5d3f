"""A new agent: Expected Sarsa, compiled, with `predict`, saving, callbacks and sweeps."""

from gym_options.kernels import RuleAgent, epsilon_greedy, epsilon_greedy_value


def expected_sarsa(memory, step, stream):
    q, epsilon = memory.q, memory.epsilon
    if not step.first:
        later = 0.0 if step.terminated else epsilon_greedy_value(q[step.next_state], epsilon)
        error = step.reward + memory.gamma * later - q[step.state, step.action]
        q[step.state, step.action] += memory.learning_rate * error
    return epsilon_greedy(q[step.next_state], epsilon, stream)


class ExpectedSarsa(RuleAgent):
    learning_rate: float = 0.3
    epsilon: float = 0.05
    gamma: float = 0.99
    rule = expected_sarsa


if __name__ == "__main__":
    agent = ExpectedSarsa("FourRooms-v0", seed=0).learn(1_000_000)
    steps = agent.episode_lengths[-1000:].mean()
    print(f"{steps:.1f} steps to the goal")
    assert steps < 20
