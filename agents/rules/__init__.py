"""Learning rules, each one function: `rule(memory, observation, reward, event, stream)`.

It learns from the step that led to `observation`, and returns the next action. `memory` is a named
tuple of the rule's arrays and settings. `equations.py` has the formulas that the rules share.
"""
