"""Options (temporally extended actions) for Gymnasium. Importing this registers the envs."""

import gymnasium

from gym_options.mdp import FiniteMDP

__all__ = ["FiniteMDP"]
__version__ = "0.1.0"


def _register(name: str, single: str, vector: str, max_episode_steps: int | None = 1000) -> None:
    # The envs check their own input and call order, in less time than those two wrappers take.
    gymnasium.register(
        name,
        entry_point=f"gym_options.envs.{single}",
        vector_entry_point=f"gym_options.envs.{vector}",
        max_episode_steps=max_episode_steps,
        order_enforce=False,
        disable_env_checker=True,
    )


_register("GridWorld-v0", "grid:GridWorld", "grid_vector:GridWorldVector")
_register("FourRooms-v0", "grid:FourRooms", "grid_vector:FourRoomsVector")
_register("HallwayGrid-v0", "grid:HallwayGrid", "grid_vector:HallwayGridVector")
_register("ColoredRooms-v0", "robot:ColoredRooms", "robot_vector:ColoredRoomsVector")
_register("Errands-v0", "errands:Errands", "finite_vector:ErrandsVector")
_register("TMaze-v0", "t_maze:TMaze", "finite_vector:TMazeVector", max_episode_steps=None)
