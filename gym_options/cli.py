"""The `gym-options` command."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gym_options import __version__
from gym_options._cli_arguments import (
    CHECKPOINTS,
    COUNT,
    ENV_SET,
    FILE,
    KEEP_MODELS,
    N_ENVS,
    OPTIONS,
    PARALLEL,
    PLAYING,
    RUNS,
    SEED,
    SERIES,
    SET,
    STAT,
    WRAPPER,
    pair_option,
)
from gym_options._files import find_saved, new_file, replacing, reserved_folder
from gym_options.experiments import model_files, training
from gym_options.experiments.papers import EXPERIMENTS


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


def _recipe(
    path: Path, env: str | None, env_settings: dict[str, Any], wrappers: Sequence[str]
) -> model_files.Recipe:
    """Return a saved model's recipe, on the env that it was trained on or the given one."""
    recipe = model_files.Recipe.of_file(path)
    if env is None and recipe.env is None:
        raise ValueError(f"{path} does not name its env; pass --env")
    return recipe.on(env, env_settings, wrappers)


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
@WRAPPER
@N_ENVS()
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
    wrappers: Sequence[str],
    n_envs: int | None,
    checkpoint_seconds: float,
    seed: int,
) -> None:
    """Train an agent on ENV, a Gymnasium id or a map file, and save it.

    Agents that need options take --set options=hallway+primitive; the other sets are random,
    eigen, bottleneck and module:function. Ctrl-C, SIGTERM and SIGHUP save what has been learned.
    """
    if resume:
        given = model_files.Recipe(
            agent if _was_given("agent") else "",
            settings,
            env,
            env_settings,
            list(wrappers),
            n_envs or 0,
        )
        opened = model_files.resumed_model(given, seed if _was_given("seed") else None, out)
    elif env is None:
        raise ValueError("train needs ENV, a Gymnasium id or a map file")
    else:
        recipe = model_files.Recipe(agent, settings, None, {}, list(wrappers), n_envs or 1).on(
            env, env_settings
        )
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
@click.option("--figure", type=FILE, help="Also draw the options, on a grid or the robot's floor.")
def evaluate(
    model: Path, env: str | None, env_settings: Any, wrappers: Any, figure: Path | None, **how: Any
) -> None:
    """Print a saved MODEL's mean return and steps, and its use of options."""
    from gym_options.experiments import score

    agent, made = _recipe(path := find_saved(model), env, env_settings, wrappers).load(path)
    if figure is not None:
        from matplotlib.figure import Figure

        from gym_options import plots

        with new_file(figure), replacing(figure) as scratch:
            plots.options(agent, made, Figure()).savefig(scratch)
    click.echo(str(score(agent, made, **how)).replace("at max_steps", "at --max-steps"))


@commands.command()
@PLAYING
@click.option("--episodes", default=5, type=COUNT, help="Episodes to play.")
@click.option("--out", type=FILE, help="Write a .gif or .mp4 file in place of a window.")
def watch(
    model: Path, env: str | None, env_settings: Any, wrappers: Any, out: Path | None, **how: Any
) -> None:
    """Show a saved MODEL's episodes in a window, a GIF or an MP4."""
    from gym_options import experiments
    from gym_options.envs.rendering.window import has_display

    if out is None and not has_display():
        raise ValueError("there is no display; pass --out episodes.gif")
    recipe = _recipe(path := find_saved(model), env, env_settings, wrappers)
    with contextlib.closing(recipe.env_maker()()) as plain:
        has_frames = out or "rgb_array" in plain.metadata.get("render_modes", ())
    agent, made = recipe.load(path, render_mode="rgb_array" if has_frames else "human")
    with contextlib.closing(made):
        if out is None:
            experiments.watch(agent, made, **how)
            return
        with new_file(out):
            experiments.record(agent, made, out, **how)
    click.echo(f"Saved {out}.")


@commands.command()
@click.argument("env")
@OPTIONS
@ENV_SET
@WRAPPER
@SEED
def play(env: str, options: str | None, env_settings: Any, wrappers: Any, seed: int) -> None:
    """Take actions and start options yourself in ENV, a Gymnasium id or a map file."""
    from gym_options import experiments
    from gym_options.envs.rendering.window import has_display

    if not has_display():
        raise ValueError("there is no display, and play needs a window")
    recipe = model_files.Recipe("", {}, None, {}).on(env, env_settings, wrappers)
    with contextlib.closing(recipe.env_maker(render_mode="rgb_array")()) as made:
        for total in experiments.play(made, options, seed):
            click.echo(f"return {total:.4g}")


def _report(result: Any, out: Path, env: str, series: str, stat: str) -> None:
    """Write a sweep's files and print its table. A failed run fails the command."""
    from gym_options.experiments.report import write_report

    for agent, seed, trace in result.failures[:1]:
        click.echo(f"{agent} failed with seed {seed}:\n{trace}", err=True)
    if result.names:
        table = write_report(result, out, title=Path(env).name, series=series, stat=stat)
        click.echo(f"{table}\nThe results are in {out}.")
    if result.failures:
        sys.exit(1)


@commands.command()
@click.argument("env")
@RUNS(default=5, help="Seeds for each agent.")
@click.option("--steps", default=100_000, type=COUNT, help="Primitive steps in a run.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The same command resumes here.  [default: results/compare-ENV]",
)
@pair_option("--set", "settings", "A setting of OptionCritic, such as n_options=8.")
@OPTIONS
@SERIES
@KEEP_MODELS
@STAT(default="iqm")
@ENV_SET
@WRAPPER
@N_ENVS(default=16)
@PARALLEL
def compare(
    env: str, runs: int, steps: int, out: Path | None, series: str, stat: str, **more: Any
) -> None:
    """Do options help on ENV? Train with options, with one option and with PPO, on equal steps.

    It writes a figure, a table in Markdown and LaTeX, and the curves. With --options, SMDPPPO
    chooses among those as a fourth agent.
    """
    from gym_options import experiments

    out = out or Path("results", "compare-" + re.sub(r"[^\w.-]+", "-", Path(env).name))
    with reserved_folder(out):
        _report(experiments.compare(env, steps, runs, out=out, **more), out, env, series, stat)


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
@RUNS(default=10, help="Seeds for each agent and setting.")
@click.option("--steps", type=COUNT, help="Primitive steps in a run.")
@click.option("--episodes", type=COUNT, help="Episodes in a run.")
@click.option(
    "--out",
    default="results/sweep",
    type=click.Path(path_type=Path),
    help="The same command resumes here.",
)
@SERIES
@pair_option("--set", "settings", "A setting; a [list] is swept, and AGENT.NAME is for one agent.")
@click.option("--eval-every", type=COUNT, help="Steps between evaluations, which are then shown.")
@KEEP_MODELS
@STAT(default="mean")
@ENV_SET
@WRAPPER
@N_ENVS()
@PARALLEL
def sweep(
    env: str,
    agents: Any,
    runs: int,
    steps: Any,
    episodes: Any,
    out: Path,
    series: str,
    stat: str,
    settings: Any,
    **more: Any,
) -> None:
    """Compare agents and settings on ENV over many seeds; write the figure and the tables."""
    from gym_options import experiments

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
        _report(result, out, env, series, stat)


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
@click.option(
    "--n-envs", "--envs", "envs", type=COUNT, help="Games played at once.  [default: by agent]"
)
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
