"""An agent for a user's rule, which is a plain function."""

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options._choosing import epsilon_greedy
from gym_options._encoding import Ints
from gym_options._jit import slot, specialise, uncompiled
from gym_options._records import named, record_type
from gym_options._sampling import Stream, pick
from gym_options.agents.core.agent import Agent
from gym_options.agents.core.arrays import Arrays
from gym_options.agents.core.drivers import Learner, start_of
from gym_options.agents.core.settings import fields_of
from gym_options.agents.rules.events import START, TERMINATED, TRUNCATED
from gym_options.agents.rules.weights import locate, values

act = slot

_FRACTIONS = ("gamma", "epsilon")
_LAST = record_type(
    state=int,
    action=int,
    reward=float,
    next_state=int,
    event=int,
    answer=float,  # What the rule returned, if that was no action.
    inside=int,  # 1 while the rule runs, and so after it has raised.
)


class Step(NamedTuple):
    """What a rule learns from.

    Attributes:
        state: where the step began: a state's number or, with features, a handle for `value`.
        action: the one taken, counted from 0.
        reward: what it paid.
        next_state: where it led, and where the rule's next action is taken.
        first: an episode starts at `next_state`. There was no step, so there is nothing to learn.
        terminated: `next_state` is terminal. The rule's action is not taken.
        truncated: a time limit ended the episode. The rule's action is not taken.
    """

    state: int
    action: int
    reward: float
    next_state: int
    first: bool
    terminated: bool
    truncated: bool


class _Memory(NamedTuple):
    own: Any
    features: Any
    last: Any
    n_actions: int


class _NotAnAction(Exception):
    pass


def _step(last: Any) -> Step:
    return Step(
        state=last.state,
        action=last.action,
        reward=last.reward,
        next_state=last.next_state,
        first=last.event == START,
        terminated=last.event == TERMINATED,
        truncated=last.event == TRUNCATED,
    )


def _as_action(answer: Any, n_actions: int, last: Any) -> int:
    """Return what a rule answered as an action or, if it is none, note it and return -1."""
    if answer is None:
        last.answer = np.nan
        return -1
    if 0 <= answer < n_actions and answer == int(answer):
        return int(answer)
    last.answer = answer
    return -1


@functools.lru_cache(maxsize=256)
def _adapted(rule: Callable[..., Any]) -> Callable[..., int]:
    """Return a user's rule in the form that the drivers call."""

    def adapted(m: _Memory, observation: Any, reward: float, event: int, stream: Stream) -> int:
        last = m.last[0]
        last.state = last.next_state
        last.next_state = locate(m.features, observation, last.state)
        last.reward, last.event, last.inside = reward, event, 1
        answer = rule(m.own, _step(last), stream)
        last.inside = 0
        if event >= TERMINATED:
            return 0
        last.action = action = _as_action(answer, m.n_actions, last)
        if action < 0:
            last.action = 0
            raise _NotAnAction
        return action

    return adapted


def _act_all(
    memory: Any, features: Any, batch: Any, deterministic: bool, stream: Stream, out: Ints
) -> None:
    for i in range(len(batch)):
        out[i] = act(memory, locate(features, batch[i], 0), deterministic, stream)


def _greedy_in_q(memory: Any, state: int, deterministic: bool, stream: Stream) -> int:
    values(memory.features, memory.q, state, memory.scratch)
    if deterministic:
        return pick(memory.scratch, stream, True)
    return epsilon_greedy(memory.scratch, memory.epsilon, stream)


class RuleAgent(Agent):
    """The base of an agent whose learning rule is a plain function.

    A subclass declares its settings as annotated attributes, as a dataclass does, and sets:

    - `rule(memory, step, stream)`: learns from a `Step`, and returns the next action. `memory` has
      the arrays, and the settings that are numbers or arrays, as attributes.
    - `arrays(self)`, unless one table `q` of zeros will do.
    - `act(memory, state, deterministic, stream)`, the action of `predict`, unless that is
      ε-greedy in `q`.

    With a setting named `features`, it is linear: see `value`, `values` and `add`.
    """

    rule = slot
    act = None

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Make the rule's arrays as they start. They are saved with the agent.

        Returns:
            The arrays, by name.
        """
        return {"q": np.zeros((self.n_rows, self.n_actions))}

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self._n_actions

    @property
    def n_rows(self) -> int:
        """The number of states or, with features, of features."""
        return self._inputs.rows

    @property
    def memory(self) -> Any:
        """What the rule sees. Its arrays are the agent's own, so they can be edited in place."""
        own = self._memory.own
        return own._replace(**{name: getattr(own, name).view() for name in self._array_names})

    def _function(self, name: str) -> Any:
        found = inspect.getattr_static(self, name)
        return getattr(found, "__func__", found)

    def _set_up(self) -> None:
        self._n_actions = int(check.discrete("action", self.action_space).n)
        if self._function("rule") is slot or not callable(self._function("rule")):
            raise ValueError(f"{type(self).__name__} must set `rule` to a function")
        check.takes("rule", self._function("rule"), "memory", "step", "stream")
        if (act := self._function("act")) is not None:
            check.takes("act", act, "memory", "state", "deterministic", "stream")
        arrays = self.arrays()
        self._array_names = list(arrays)
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufV":
                raise ValueError(f"arrays() must return arrays of numbers; {name!r} is {array!r}")
            if name in (*self.settings, "features"):
                raise ValueError(f"{name!r} is the name of a setting, so no array can have it")
            self._arrays[f"rule:{name}"] = np.array(array, order="C")

    def __setattr__(self, name: str, value: Any) -> None:
        if field := fields_of(type(self)).get(name):
            if self._built and name == "features":
                raise ValueError("features cannot be changed; make a new agent")
            if isinstance(field.default, float) or (name in _FRACTIONS and value is not None):
                value = check.number(name, value, *((0, 1) if name in _FRACTIONS else ()))
        super().__setattr__(name, value)

    def _own_memory(self, features: Any) -> dict[str, Any]:
        plain = Real | np.ndarray | np.bool_ | None
        settings = {name: x for name, x in self.settings.items() if isinstance(x, plain)}
        arrays = {name: self._arrays[f"rule:{name}"] for name in self._array_names}
        return {**settings, **arrays, "features": features}

    def _build(self) -> Learner:
        features, places = self._inputs.slots(self._arrays, "features", 2), self._inputs.n_places(2)
        limits = {"state": places, "next_state": places, "action": self._n_actions}
        memory = _Memory(
            own=named(self._own_memory(features)),
            features=features,
            last=self._arrays.records("last", _LAST, below=limits),
            n_actions=self._n_actions,
        )
        return Learner(_adapted(self._function("rule")), memory)

    @classmethod
    def _lineage(cls) -> list[str]:
        return [kind.__name__ for kind in cls.__mro__ if getattr(kind, "rule", None) is cls.rule]

    def _advance(self, steps: int, episodes: int) -> None:
        rule, last = self._function("rule"), self._arrays["last"][0]
        if self._learner.rule is not _adapted(rule):
            self._changed()
        try:
            super()._advance(steps, episodes)
        except _NotAnAction:
            answer = "None or NaN" if np.isnan(last["answer"]) else f"{last['answer']:g}"
            raise ValueError(
                f"{_place(rule)} returned {answer} at step {self.num_timesteps}; an action must be "
                f"a whole number from 0 to {self._n_actions - 1}"
            ) from None
        except Exception as error:
            if last["inside"]:
                last["inside"] = 0
                memory, stream = copy.deepcopy((self._memory.own, self._runner.progress.stream))
                _point_at_the_line(error, rule, memory, _step(last), stream)
            raise

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, None]:
        """Choose actions by `act`, without learning.

        Args:
            observation: one, or a batch.
            state: ignored, as SB3's agents without memory ignore it.
            episode_start: likewise.
            deterministic: is passed to `act`.

        Returns:
            The actions, and None.
        """
        batch, batched = self._inputs.batch(observation)
        actions = np.zeros(len(batch), np.int64)
        if len(batch):
            function, memory = self._acting()
            arguments = memory, memory.features, batch, bool(deterministic), self._predict_stream
            kernel = specialise(_act_all, act=function)
            if vars(self).get("_actor", [None])[0] is not kernel.version():
                entry = kernel.entry_point(*arguments, actions)
                self._actor = kernel.version(), entry
            try:
                self._actor[1](*arguments, actions)
            except Exception as error:
                with uncompiled():
                    _point_at_the_line(error, kernel, *copy.deepcopy(arguments), actions)
                raise
            if not ((actions >= 0) & (actions < self._n_actions)).all():
                raise ValueError(
                    f"{_place(function)} returned {actions}; an action must be from 0 to "
                    f"{self._n_actions - 1}"
                )
        actions += start_of(self.action_space)
        return actions if batched else actions[0], None

    def _acting(self) -> tuple[Any, Any]:
        """Return the function behind `predict`, and its memory."""
        own = self._own_memory(self._inputs.slots(Arrays(), "features", 1))
        if (function := self._function("act")) is not None:
            return function, named(own)
        if np.shape(own.get("q", ())) != (self.n_rows, self._n_actions):
            raise ValueError("predict needs an array q[state, action], or a function `act`")
        chosen = {"features": own["features"], "q": own["q"], "scratch": np.zeros(self._n_actions)}
        return _greedy_in_q, named({**chosen, "epsilon": float(own.get("epsilon") or 0)})


def _place(function: Any) -> str:
    code = getattr(function, "py_func", function).__code__
    return f'{code.co_name} (File "{code.co_filename}", line {code.co_firstlineno})'


def _point_at_the_line(error: Exception, function: Any, *arguments: Any) -> None:
    """Compiled code has no traceback. So repeat the call as Python, and raise its error."""
    try:
        with np.errstate(all="ignore"):
            getattr(function, "py_func", function)(*arguments)
    except Exception as again:
        if type(again) is type(error):
            raise again from None
    error.add_note("It was raised in compiled code; kernels.uncompiled() shows the line.")
