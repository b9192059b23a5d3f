"""Learning rules, each one kernel: `respond(memory, observation, reward, event, stream)`.

It learns from the step that led to `observation` and returns the next action, or `DIVERGED`.
`memory` is a named tuple of the rule's arrays and settings.
"""
