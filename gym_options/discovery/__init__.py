"""Options made by planning on a model, or from experience."""

from gym_options.discovery.covering import covering_options
from gym_options.discovery.graphs import bottleneck_options, bottlenecks, eigenoptions
from gym_options.discovery.hallways import hallway_options, hallways
from gym_options.discovery.subgoals import subgoal_options

__all__ = [
    "bottleneck_options",
    "bottlenecks",
    "covering_options",
    "eigenoptions",
    "hallway_options",
    "hallways",
    "subgoal_options",
]
