"""Dyna with options: count the steps, and back up subtasks, models and values through the counts.

| module | job |
|---|---|
| `counts` | a one-step model, by maximum likelihood |
| `experience` | what is counted: the whole steps, and the options' view of them |
| `options` | backups of the subtasks' policies and of the options' models |
| `values` | backups of the task's values, through the actions and the options' models |
| `frontier` | the way to the nearest action that is still to be tried |
| `rule` | one step: count, plan and act |
"""

OPTIMISE_CALLEES = True  # These functions pass many arrays, and so compile twice as fast.
