"""Scoring a model over many episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_options import _checks as check
from gym_options.experiments import display
from gym_options.experiments.accounting import NO_OPTION, Steps
from gym_options.experiments.layers import is_tabular_or_linear
from gym_options.experiments.option_measures import Visits, alone, own_options
from gym_options.experiments.playing import Game, playing


@dataclass(frozen=True, repr=False)
class Score:
    """Some episodes' outcomes, and how they used options. It prints as a short report.

    Args:
        returns: each episode's true return.
        lengths: each episode's primitive steps.
        mean_duration: primitive steps for each choice of an option; 1 without options.
        usage: each option's share of the steps; empty without options.
        n_cut: how many of the episodes were cut at `max_steps`.
        diversity: how far the options' policies differ where they are used: 0 for copies, or if one
            option does all the work, and 1 for equally used options that never agree. None if the
            model has no policies to compare.
        single_option_returns: with `single_options`, each option's mean return when it is followed
            throughout.
        names: the options'.
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    mean_duration: float
    usage: NDArray[np.float64]
    n_cut: int = 0
    diversity: float | None = None
    single_option_returns: NDArray[np.float64] | None = None
    names: tuple[str, ...] = ()

    @property
    def best_single_option_return(self) -> float | None:
        """If it is near `mean_return`, then choosing among the options gains nothing."""
        returns = self.single_option_returns
        return None if returns is None else float(returns.max())

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(self.returns.mean())

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`."""
        return float(self.lengths.mean())

    def _shown(self, format: str) -> str:
        lines = [
            f"return {self.mean_return:.4g} (standard deviation {self.returns.std():.3g}, "
            f"{len(self.returns)} episodes)",
            f"steps {self.mean_length:.4g}",
        ]
        if self.n_cut:
            lines.append(f"{self.n_cut} of {len(self.returns)} episodes were cut at max_steps")
        if len(self.usage):
            lines.append(f"option duration {self.mean_duration:.3g}")
        if self.diversity is not None:
            lines.append(f"option diversity {self.diversity:.2f}")
        more = {}
        if self.single_option_returns is not None:
            more["return alone"] = [f"{x:.4g}" for x in self.single_option_returns]
        return display.report(lines, self.names, self.usage, more, format)

    def __repr__(self) -> str:
        return self._shown("text")

    def _repr_html_(self) -> str:
        return self._shown("html")


class _OptionTally:
    """Running counts of primitive steps, from which `Score`'s measures of options follow."""

    def __init__(self) -> None:
        self._steps, self._switches = np.zeros(0, np.int64), 0

    def add(self, steps: Steps) -> None:
        counts = np.bincount(steps.option[steps.option != NO_OPTION], minlength=len(self._steps))
        counts[: len(self._steps)] += self._steps
        self._steps = counts
        self._switches += int(np.count_nonzero(steps.switched))

    def measures(self, game: Game) -> dict[str, Any]:
        """Return fields of `Score`."""
        total, names = int(self._steps.sum()), game.names(at_least=len(self._steps))
        return {
            "mean_duration": total / self._switches if self._switches else 1.0,
            "usage": np.pad(self._steps, (0, len(names) - len(self._steps))) / max(total, 1),
            "names": names,
        }


def score(
    model: Any,
    env: Any,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int | None = None,
    *,
    max_steps: int | None = None,
    single_options: bool = False,
) -> Score:
    """Play episodes, and leave the model, its normalisers and its training as they were.

    Args:
        model: anything with SB3's `predict`.
        env: one env, or a Gymnasium or SB3 vector env, whose copies share the episodes evenly.
        episodes: how many to play.
        deterministic: take the likeliest choices.
        seed: fixes the env and the model's choices.
        max_steps: cut episodes at this many primitive steps. Without it, an episode that seems
            endless, in an env with no time limit, raises a ValueError.
        single_options: also play as many episodes with each of the model's learned options alone.

    Returns:
        The returns and steps of the env under all wrappers, and the use of options.

    Example:
        >>> import gymnasium as gym
        >>> from gym_options.agents import SMDPQLearning
        >>> from gym_options.options import Option
        >>> env = gym.make("GridWorld-v0", layout="S.....G")
        >>> dash = Option(lambda state: 3, max_steps=3, name="dash")
        >>> score(SMDPQLearning(env, [dash]), env, episodes=5)
        return 1 (standard deviation 0, 5 episodes)
        steps 6
        option duration 3
        <BLANKLINE>
        option      share of the steps
        --------  --------------------
        dash                      100%
    """
    episodes = check.integer("episodes", episodes)
    # This is how `playing` will show the observations.
    batched = not (isinstance(env, gym.Env) and is_tabular_or_linear(model))
    visits = Visits(batched=batched)

    def play(predict: Callable[..., Any]) -> Score:
        with playing(
            model, env, seed=seed, deterministic=deterministic, max_steps=max_steps, batched=True
        ) as game:
            game.predict = predict
            return _play(game, episodes, visits, may_cut=max_steps is not None)

    result = play(model.predict)
    options = own_options(model, seed) if visits else None
    if options is not None:
        result = replace(result, diversity=visits.diversity(options, result.usage))
    if not single_options:
        return result
    if options is None:
        raise ValueError("single_options needs a model that learns options and runs them itself")
    each = [play(alone(options, o, batched=batched)) for o in range(len(result.usage))]
    return replace(result, single_option_returns=np.array([x.mean_return for x in each]))


def _play(game: Game, episodes: int, visits: Visits, *, may_cut: bool) -> Score:
    returns, lengths, n_cut, tally = [], [], 0, _OptionTally()
    # Fixed shares, since the first episodes to finish would be the short ones.
    left = (episodes + np.arange(game.n_envs)) // game.n_envs
    while left.any():
        game.reset()  # Not every vector env can restart one copy, so those that are cut wait.
        counted = left > 0
        while counted.any():
            turn = game.step()
            tally.add(steps := turn.steps.where(counted[turn.steps.copy]))
            if (state := game.own_option) is not None:
                visits.add(game.seen, state.option, copies=steps.copy)
            if not (finished := counted & (turn.over | turn.cut)).any():
                continue
            n_cut += int(np.count_nonzero(cut := counted & turn.cut))
            if n_cut and not may_cut:
                raise ValueError(
                    f"an episode has not ended after {turn.lengths[cut].max():,} steps, and "
                    "env has no time limit; give it max_episode_steps, or pass max_steps"
                )
            returns.append(turn.returns[finished])
            lengths.append(turn.lengths[finished])
            left -= finished
            counted &= (left > 0) & ~cut
    return Score(
        returns=np.concatenate(returns),
        lengths=np.concatenate(lengths),
        n_cut=n_cut,
        **tally.measures(game),
    )
