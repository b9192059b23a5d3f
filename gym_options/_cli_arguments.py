"""The arguments that several commands share."""

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gym_options.experiments import training
from gym_options.experiments.catalog import OPTION_SETS


def _pairs(context: Any, parameter: Any, pairs: Sequence[str]) -> dict[str, Any]:
    """Read NAME=VALUE. A value is a Python literal, or else text."""
    settings = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} must have the form NAME=VALUE")
        try:
            settings[name] = ast.literal_eval(
                text.capitalize() if text in ("true", "false", "none") else text
            )
        except ValueError, SyntaxError:
            settings[name] = text
    return settings


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def pair_option(flag: str, name: str, text: str) -> Any:
    """Make a repeatable option whose values are NAME=VALUE."""
    return click.option(
        flag, name, multiple=True, callback=_pairs, metavar="NAME=VALUE", help=f"{text} Repeatable."
    )


class _Count(click.IntRange):
    """A whole number, which may be written as 1e5."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        with contextlib.suppress(ValueError):
            value = int(number) if (number := float(value)).is_integer() else value
        return super().convert(value, param, ctx)


COUNT, FILE = _Count(min=1), click.Path(dir_okay=False, path_type=Path)
STAT = functools.partial(
    click.option,
    "--stat",
    type=click.Choice(["mean", "iqm"]),
    help="Over the runs: the mean, or the interquartile mean.",
)
SERIES = click.option(
    "--series", default="returns", type=click.Choice(["returns", "lengths"]), help="What is drawn."
)
KEEP_MODELS = click.option(
    "--keep-models", is_flag=True, help="Save each trained agent under --out."
)
SEED = click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="Fixes the run.")
SET = pair_option(
    "--set", "settings", "A setting of the agent, such as n_options=8 or preset=thesis."
)
ENV_SET = pair_option("--env-set", "env_settings", "A setting of the env, such as slip_prob=0.1.")
WRAPPER = click.option(
    "--wrapper",
    "wrappers",
    multiple=True,
    metavar="NAME",
    help="Wrap the env: module:Name, or one of Gymnasium's, such as 'FrameStackObservation(4)'. "
    "Repeatable, innermost first.",
)
OPTIONS = click.option(
    "--options", help=f"{', '.join(OPTION_SETS)} or module:function; join sets with +."
)
RUNS = functools.partial(click.option, "--runs", "--seeds", "runs", type=COUNT)
N_ENVS = functools.partial(
    click.option, "--n-envs", type=COUNT, help="Copies of the env, for the deep agents."
)
PARALLEL = _options(
    click.option("--jobs", "n_jobs", default=-1, help="Worker processes; -1 is one for each core."),
    click.option("--backend", help="A joblib backend, or ray."),
)
PLAYING = _options(
    click.argument("model", type=FILE),
    click.option(
        "--env", help="A Gymnasium id or a map file.  [default: the one it was trained on]"
    ),
    ENV_SET,
    WRAPPER,
    click.option("--deterministic", is_flag=True, help="Take the likeliest choices."),
    click.option("--max-steps", type=COUNT, help="Cut episodes at this many steps."),
    SEED,
)
CHECKPOINTS = click.option(
    "--checkpoint-seconds",
    default=training.CHECKPOINT_SECONDS,
    type=click.FloatRange(min=0, min_open=True),
    help="Wall time between saves.",
)
