"""The `gym-options` command."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gym_options import __version__
from gym_options._files import find_saved, new_file, replacing, reserved_folder
from gym_options.experiments import model_files, training
from gym_options.experiments.papers import EXPERIMENTS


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
        except (ValueError, SyntaxError):
            settings[name] = text
    return settings


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _pair_option(flag: str, name: str, text: str) -> Any:
    return click.option(
        flag, name, multiple=True, callback=_pairs, metavar="NAME=VALUE", help=f"{text} Repeatable."
    )


COUNT, FILE = click.IntRange(min=1), click.Path(dir_okay=False, path_type=Path)
SEED = click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="Fixes the run.")
SET = _pair_option(
    "--set", "settings", "A setting of the agent, such as n_options=8 or preset=thesis."
)
ENV_SET = _pair_option("--env-set", "env_settings", "A setting of the env, such as slip_prob=0.1.")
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


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def commands() -> None:
    """Train, watch and compare agents that use options."""


@commands.command()
@click.option("--steps", default=200_000, type=COUNT, help="Training steps on the errands.")
@click.option("--episodes", default=2, type=COUNT, help="Routes to show.")
@click.option(
    "--gif",
    default="demo.gif",
    type=FILE,
    help="Where they go without a display; a PNG of the options goes beside it.",
)
@SEED
def demo(steps: int, episodes: int, gif: Path, seed: int) -> None:
    """Learn options on the errands, reuse them on a route, and watch."""
    from gym_options.experiments.demo import demo

    demo(steps, episodes, seed, gif)


def _load(
    path: Path, env: str | None, env_settings: dict[str, Any], **more: Any
) -> tuple[Any, Any]:
    """Return a saved model, and the env that it was trained on or the given one."""
    recipe = model_files.Recipe.of_file(path := find_saved(path))
    if env is None and recipe.env is None:
        raise ValueError(f"{path} does not name its env; pass --env")
    return recipe.on(env, env_settings).load(path, **more)


def _was_given(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is not click.core.ParameterSource.DEFAULT


@commands.command()
@click.argument("env", required=False)
@click.option(
    "--agent", default="OptionCritic", help="A class in gym_options.agents, or module:name."
)
@click.option("--steps", default=60_000, type=COUNT, help="Training steps; with --resume, more.")
@click.option(
    "--out", default="model", type=FILE, help="The file to write; a bare name gets .zip or .npz."
)
@click.option(
    "--resume", is_flag=True, help="Go on with the model in --out, and its env and settings."
)
@SET
@ENV_SET
@CHECKPOINTS
@SEED
def train(
    env: str | None,
    agent: str,
    steps: int,
    out: Path,
    resume: bool,
    settings: Any,
    env_settings: Any,
    checkpoint_seconds: float,
    seed: int,
) -> None:
    """Train an agent on ENV, a Gymnasium id or a map file, and save it.

    Agents that need options take --set options=hallway+primitive; the other sets are random,
    eigen and bottleneck. Ctrl-C, SIGTERM and SIGHUP save what has been learned.
    """
    if resume:
        given = model_files.Recipe(
            agent if _was_given("agent") else "", settings, env, env_settings
        )
        opened = model_files.resumed_model(given, seed if _was_given("seed") else None, out)
    elif env is None:
        raise ValueError("train needs ENV, a Gymnasium id or a map file")
    else:
        recipe = model_files.Recipe(agent, settings, None, {}).on(env, env_settings)
        opened = model_files.new_model(recipe, seed, out)
    with opened as (model, path):
        training.learn_with_checkpoints(
            model,
            steps,
            lambda: model.save(path),
            checkpoint_seconds=checkpoint_seconds,
            report=lambda: click.echo(f"Saved {path} after {model.num_timesteps:,} steps."),
        )


@commands.command()
@PLAYING
@click.option("--episodes", default=100, type=COUNT, help="Episodes to play.")
def evaluate(model: Path, env: str | None, env_settings: Any, **how: Any) -> None:
    """Print a saved MODEL's mean return and steps, and its use of options."""
    from gym_options.experiments import score

    result = score(*_load(model, env, env_settings), **how)
    click.echo(f"return {result.mean_return:.4g} (standard deviation {result.returns.std():.3g})")
    click.echo(f"steps {result.mean_length:.4g}")
    if result.n_cut:
        click.echo(f"{result.n_cut} of {len(result.returns)} episodes were cut at --max-steps")
    if len(result.usage):
        click.echo(f"option duration {result.mean_duration:.3g}")
        click.echo("option usage " + " ".join(f"{share:.0%}" for share in result.usage))
    if result.diversity is not None:
        click.echo(f"option diversity {result.diversity:.2f}")


@commands.command()
@PLAYING
@click.option("--episodes", default=5, type=COUNT, help="Episodes to play.")
@click.option("--out", type=FILE, help="Write a .gif or .mp4 file in place of a window.")
def watch(model: Path, env: str | None, env_settings: Any, out: Path | None, **how: Any) -> None:
    """Show a saved MODEL's episodes in a window, a GIF or an MP4."""
    from gym_options.envs.rendering.viewer import has_display
    from gym_options.experiments.episodes import play_episodes
    from gym_options.experiments.recording import record

    if out is None and not has_display():
        raise ValueError("there is no display; pass --out episodes.gif")
    agent, made = _load(model, env, env_settings, render_mode="rgb_array" if out else "human")
    with contextlib.closing(made):
        if out is None:
            play_episodes(agent, made, **how)
            return
        with new_file(out):
            record(agent, made, out, **how)
    click.echo(f"Saved {out}.")


def _print(table: Sequence[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    shown = Table(*(Column(name, overflow="fold") for name in table[0]), box=None)
    for row in table[1:]:
        shown.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False).print(shown)


@commands.command()
@click.argument("env")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    required=True,
    help="One of ours, PPO, A2C, DQN or module:name. Repeatable.",
)
@click.option(
    "--runs", "--seeds", "runs", default=10, type=COUNT, help="Seeds for each agent and setting."
)
@click.option("--steps", type=COUNT, help="Steps in a run.")
@click.option("--episodes", type=COUNT, help="Episodes in a run.")
@click.option(
    "--out",
    default="results/sweep",
    type=click.Path(path_type=Path),
    help="The same command resumes here.",
)
@click.option(
    "--series",
    default="returns",
    type=click.Choice(["returns", "lengths"]),
    help="What the curves show.",
)
@_pair_option("--set", "settings", "A setting; a [list] is swept, and AGENT.NAME is for one agent.")
@ENV_SET
@PARALLEL
def sweep(
    env: str,
    agents: Any,
    runs: int,
    steps: Any,
    episodes: Any,
    out: Path,
    series: str,
    settings: Any,
    **more: Any,
) -> None:
    """Compare agents and settings on ENV over many seeds; write curves.csv and figure.png."""
    from matplotlib.figure import Figure

    from gym_options import experiments, plots

    if steps is None and episodes is None:
        raise ValueError("sweep needs --steps or --episodes")
    for key in [key for key in settings if "." in key]:
        agent, _, name = key.rpartition(".")
        settings.setdefault(agent, {})[name] = settings.pop(key)
    with reserved_folder(out):
        result = experiments.sweep(
            agents,
            env,
            settings,
            runs,
            total_timesteps=steps,
            total_episodes=episodes,
            out=out,
            **more,
        )
        result.to_csv(out / "curves.csv", series)
        figure = Figure((8, 4.5), layout="constrained")
        plots.learning_curves(result, figure.subplots(), series=series)
        with replacing(out / "figure.png") as scratch:
            figure.savefig(scratch, dpi=110)
    rows = (
        [name, *(f"{x:.4g}" for x in values)] for name, values in result.summary(series).items()
    )
    _print([["agent", f"{series} (last 100 episodes)", "ci_low", "ci_high"], *rows])
    click.echo(f"The results are in {out}.")
    if result.failures:
        sys.exit(1)


@commands.command(
    epilog="\b\nThe experiments, with their quick number of runs:\n"
    + "\n".join(f"  {name} ({runs})" for name, (_, runs) in EXPERIMENTS.items())
)
@click.argument("name")
@click.option("--runs", type=COUNT, help="Independent runs.  [default: a quick number]")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The same command resumes here.  [default: results/NAME]",
)
@click.option("--map", "layout", type=FILE, help="Your own map or floor plan.")
@click.option(
    "--agent",
    "agents",
    multiple=True,
    help="Add an agent to four-rooms-transfer, as for sweep. Repeatable.",
)
@PARALLEL
def reproduce(name: str, runs: int | None, out: Path | None, agents: Any, **more: Any) -> None:
    """Run the experiment NAME of the thesis or the paper; write its figure and tables."""
    from gym_options.experiments.papers import reproduce

    _print(reproduce(name, runs, out, agents={agent: agent for agent in agents}, **more))
    click.echo(f"The results are in {out or Path('results', name)}.")


@commands.command()
@click.argument("game")
@click.option(
    "--agent", default="OptionCritic", type=click.Choice(["OptionCritic", "A2OC", "DQNOC"])
)
@click.option("--steps", default=10_000_000, type=COUNT, help="Steps in all, of four frames each.")
@click.option("--envs", type=COUNT, help="Games played at once.  [default: by agent]")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The same command resumes here.  [default: results/GAME]",
)
@SET
@CHECKPOINTS
@SEED
def atari(
    game: str, agent: str, steps: int, envs: int | None, out: Path | None, settings: Any, **how: Any
) -> None:
    """Train on the Atari GAME, such as Pong; write checkpoint.zip and scores.csv."""
    from gym_options.experiments.atari import rom_name, train_atari

    out = out or Path("results", rom_name(game))
    train_atari(game, out, steps, agent, n_envs=envs, **how, **settings)
    click.echo(f"The results are in {out}.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends it with one line and the status 2."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append(os.getcwd())  # For agents and envs that are given as module:name.
    try:
        # Unwinding, unlike dying, clears away locks, partial files and workers.
        with training.handling(training.stop_signals(), lambda number, _: sys.exit(128 + number)):
            commands(arguments, "gym-options", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, ValueError, OSError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"error: {' '.join(message.split())}", err=True)
        sys.exit(2)
