"""A model playing an env: the loop under `score`, `run_episode` and `record`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._running import OptionState, label, names_of, show_option
from gym_options._states import check_same_states
from gym_options.experiments.accounting import Ledger, Steps, ledger_of, option_wrapper
from gym_options.experiments.layers import (
    beside_each_copy,
    derives_from,
    has_copies,
    is_tabular_or_linear,
    layers,
)
from gym_options.experiments.stepping import Stepper, stepper_for
from gym_options.experiments.undisturbed import (
    env_kept,
    is_vec_normalize,
    model_kept,
    next_seed,
    trains_on,
)
from gym_options.wrappers import AugmentedStateWrapper

ENDLESS_DECISIONS, ENDLESS_STEPS = 50_000, 1_000_000
"""With no time limit, an episode is taken to be endless after this many calls of `predict` or this
many primitive steps. An Atari game has at most 27,000 and 108,000."""
STRETCH = 1000
"""The most calls of `predict` in one `Game.stretch`."""


class Turn(NamedTuple):
    """What calls of `predict` led to. All but `steps` have an entry for each copy of the env."""

    steps: Steps
    over: NDArray[np.bool_]
    """The episode has ended."""
    cut: NDArray[np.bool_]
    """It has not, but it is at `max_steps` or is taken to be endless."""
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]


class _Facts:
    """What a player must know of a single env, or of a native vector env."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def option_names(self) -> list[str]:
        """An entry for each option that a wrapper runs."""
        wrapper = option_wrapper(self._env)
        if isinstance(wrapper, AugmentedStateWrapper):
            return [""] * wrapper.n_options
        return [] if wrapper is None else [option.name for option in wrapper.options]

    def has_time_limit(self) -> bool:
        if derives_from(self._env, "gym_options", "NativeVectorEnv"):
            return bool(self._env._limit < 2**62)
        return any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(self._env))

    def action_masks(self) -> Any:
        owner = next((x for x in layers(self._env) if hasattr(x, "action_masks")), None)
        return None if owner is None else owner.action_masks()

    def close(self) -> None:
        pass


def _normaliser(model: Any, env: Any) -> Callable[[Any], Any]:
    """Return what lets a model that was trained under `VecNormalize` see `env` as it saw its own.

    The env's normalisers must be frozen already: a guard then undoes the loan of statistics.
    """
    trained = getattr(model, "get_vec_normalize_env", lambda: None)()
    if trained is None or not trained.norm_obs:
        return lambda observations: observations
    present = next((x for x in layers(env) if is_vec_normalize(x) and x.norm_obs), None)
    space = getattr(present or env, "observation_space", None)
    if isinstance(env, gym.vector.VectorEnv):
        space = env.single_observation_space
    if getattr(space, "shape", None) != trained.observation_space.shape:
        raise ValueError(
            f"the model was trained under a VecNormalize of {trained.observation_space}, which "
            f"does not fit {space}; put a VecNormalize at the same depth of env"
        )
    if present is None:
        return trained.normalize_obs
    if _seen_by(present) < _seen_by(trained):
        present.obs_rms = trained.obs_rms
    return lambda observations: observations


def _seen_by(normaliser: Any) -> float:
    statistics = normaliser.obs_rms
    parts = statistics.values() if isinstance(statistics, dict) else [statistics]
    return float(max(part.count for part in parts))


class Game:
    """Lets a model act in an env, and keeps the account. `playing` makes one."""

    def __init__(
        self,
        model: Any,
        stepper: Stepper,
        ledger: Ledger,
        facts: Callable[[str], Any],
        *,
        seed: int | None,
        deterministic: bool,
        max_steps: int | None,
        endless: int,
    ) -> None:
        self._model, self._stepper, self._ledger, self._facts = model, stepper, ledger, facts
        self._seed, self._deterministic, self._max_steps = seed, deterministic, max_steps
        self._normalise = _normaliser(model, stepper.env)
        self._takes_masks = "action_masks" in check.signature_of(model.predict).parameters
        self._wrapper_options = len(names := max(facts("option_names"), key=len))
        self._names = names or names_of(model)
        if derives_from(model, "gym_options", "SMDPAlgorithm") and not self._wrapper_options:
            raise ValueError("this model chooses among options, so env needs its SMDPWrapper")
        self._most_steps = self._most_decisions = np.inf
        if max_steps is not None:
            self._most_steps, self._most_decisions = max_steps, max(max_steps, endless)
        elif not all(facts("has_time_limit")):
            self._most_steps, self._most_decisions = ENDLESS_STEPS, endless
        self.n_envs = stepper.n_envs
        self.predict = model.predict
        self.seen: Any = None
        """What the model was last shown."""
        self._state: Any = None

    @property
    def own_option(self) -> OptionState | None:
        """What the model last said of its options, unless a wrapper runs them."""
        own = isinstance(self._state, OptionState) and not self._wrapper_options
        return self._state if own else None

    @property
    def n_options(self) -> int:
        """How many options a wrapper or the model has; 0 if there are none, or it is unknown."""
        if self._wrapper_options or not getattr(self._model, "_reports_options", True):
            return self._wrapper_options
        owners = self._model, getattr(self._model, "policy", None)
        sizes = (getattr(x, name, 0) for x in owners for name in ("n_options", "n_choices"))
        return max(len(self._names), *sizes)

    def names(self, at_least: int) -> tuple[str, ...]:
        """Return a name for each option, and for so many if there seem to be fewer."""
        return tuple(label(o, self._names) for o in range(max(self.n_options, at_least)))

    def reset(self) -> None:
        """Start an episode in every copy. Only the first call seeds the env."""
        self._stepper.reset(self._seed)
        self._ledger.clear()
        self._seed, self._decisions = None, np.zeros(self.n_envs, np.int64)

    def _masks(self) -> dict[str, Any]:
        masks = self._facts("action_masks") if self._takes_masks else [None]
        if masks[0] is None:
            return {}
        rows = np.array(masks, bool).reshape(self.n_envs, -1)
        rows[self._stepper.idle] = True
        return {"action_masks": rows[0] if isinstance(self._stepper.env, gym.Env) else rows}

    def _act(self) -> tuple[NDArray[np.bool_], OptionState | None]:
        """Return the copies that are done after one step, and the model's own options, if any."""
        stepper = self._stepper
        self.seen = self._normalise(stepper.observe())
        actions, self._state = self.predict(
            self.seen,
            state=self._state,
            episode_start=stepper.starts,
            deterministic=self._deterministic,
            **self._masks(),
        )
        if self.own_option is None:
            return stepper.step(actions), None
        if isinstance(stepper.env, gym.Env):
            option, switched = int(self._state.option[0]), bool(self._state.switched[0])
            show_option(stepper.env, option, switched, "".join(self._names[option : option + 1]))
        return stepper.step(actions), self._state

    def step(self) -> Turn:
        """Take one step of the outermost env. Copies whose episodes are over start anew."""
        done, own = self._act()
        steps, over = self._ledger.update(done, self._max_steps)
        return self._turn(steps if own is None else _taken_by(own, steps), over, decisions=1)

    def stretch(self, stop: Callable[[], bool]) -> Turn:
        """Take many steps of a single env as one turn, which costs far less than a turn for each.

        Args:
            stop: ends the turn early. So does an end or a cut of the episode.
        """
        ledger, choices, taken = self._ledger, [], 0
        steps_left = self._most_steps - int(ledger.lengths[0])
        decisions_left = int(min(STRETCH, self._most_decisions - self._decisions[0]))
        decisions = 0
        while decisions < decisions_left:
            done, own = self._act()
            decisions += 1
            first, taken = taken, ledger.pending()
            if own is not None:
                choices.append((first, taken, own.option[0], own.switched[0]))
            if done[0] or taken >= steps_left or stop():
                break
        steps, over = ledger.update(done, self._max_steps)
        for first, end, option, switched in choices:
            if first < min(end, len(steps.option)):
                steps.option[first:end], steps.switched[first] = option, switched
        return self._turn(steps, over, decisions)

    def _turn(self, steps: Steps, over: NDArray[np.bool_], decisions: int) -> Turn:
        ledger = self._ledger
        self._decisions += decisions
        cut = (ledger.lengths >= self._most_steps) | (self._decisions >= self._most_decisions)
        turn = Turn(steps, over, cut & ~over, ledger.returns.copy(), ledger.lengths.copy())
        if np.count_nonzero(over):
            ledger.clear(over)
            self._decisions[over] = 0
        return turn


def _taken_by(state: OptionState, steps: Steps) -> Steps:
    """Credit steps to the model's options. Under a frame skip, only the first can be a switch."""
    switched = state.switched[steps.copy]
    if len(switched) > 1:
        order, first = np.arange(len(switched)), np.full(len(state.option), len(switched))
        np.minimum.at(first, steps.copy, order)
        switched &= order == first[steps.copy]
    return Steps(steps.copy, steps.reward, state.option[steps.copy], switched)


@contextlib.contextmanager
def playing(
    model: Any,
    env: Any,
    *,
    seed: int | None,
    deterministic: bool,
    max_steps: int | None,
    batched: bool = False,
    endless: int = ENDLESS_DECISIONS,
) -> Iterator[Game]:
    """Set up a `Game`, and afterwards leave the model and its training as they were.

    Args:
        model: anything with SB3's `predict`.
        env: a single env, a Gymnasium vector env or an SB3 `VecEnv`.
        seed: fixes the env and the model's choices.
        deterministic: is passed to `predict`.
        max_steps: cut episodes at this many primitive steps.
        batched: show a single env's observations in batches of one, unless the model is tabular
            or linear.
        endless: the calls of `predict` after which an episode with no time limit is cut.
    """
    max_steps = None if max_steps is None else check.integer("max_steps", max_steps)
    stepper = stepper_for(env, batched and not is_tabular_or_linear(model))
    check_same_states(
        getattr(model, "observation_space", None),
        env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space,
        who="the model",
        way_out="; for another task, use transfer",
    )
    choices = next_seed(env) if seed is None else check.integer("seed", seed, 0)
    with contextlib.ExitStack() as stack:
        stack.enter_context(env_kept(model, env))
        stack.enter_context(model_kept(model, choices))
        if has_copies(env):
            facts = stack.enter_context(beside_each_copy(env, _Facts))
        else:
            native = _Facts(layers(env)[-1])
            facts = lambda name: [getattr(native, name)()]  # noqa: E731
        yield Game(
            model,
            stepper,
            stack.enter_context(ledger_of(env)),
            facts,
            # An env that is put back afterwards would else play the same episodes at each call.
            seed=choices if seed is not None or trains_on(model, env) else None,
            deterministic=deterministic,
            max_steps=max_steps,
            endless=endless,
        )
