"""The command line's models: their notes say how to make the env and the agent again."""

import ast
import contextlib
import functools
import inspect
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from gym_options._files import SUFFIXES, find_saved, new_file, read_header, reserved_file
from gym_options.envs.layout import map_lines
from gym_options.experiments import catalog
from gym_options.experiments.layers import is_tabular_or_linear


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=repr))


def _world(env: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Like `resolve_env`, and a map that is given as a setting is read in too."""
    env, settings = catalog.resolve_env(env, settings)
    spec, layout = gym.registry.get(env.removeprefix("gym_options:")), settings.get("layout")
    is_ours = spec is not None and str(spec.entry_point).startswith("gym_options.")
    if is_ours and isinstance(layout, str) and Path(layout).expanduser().is_file():
        settings = {**settings, "layout": list(map_lines(Path(layout)))}
    return env, settings


class _Infinities(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(math.inf) if node.id == "inf" else node


def _literal(text: str) -> Any:
    """Read back the `repr` of Python literals, which writes 1e999 as a name."""
    return ast.literal_eval(_Infinities().visit(ast.parse(text, mode="eval")))


@dataclass(frozen=True)
class Recipe:
    """How a model was made. `agent` is a name that `catalog.agent_class` knows."""

    agent: str
    settings: dict[str, Any]
    env: str | None
    env_settings: dict[str, Any]
    wrappers: list[str] = field(default_factory=list)
    n_envs: int = 1

    def notes(self) -> dict[str, Any]:
        """Return it as JSON, and as Python's text too where JSON changes tuples, sets or keys."""
        notes = _as_json(vars(self))
        return notes if notes == vars(self) else {**notes, "exactly": repr(vars(self))}

    @classmethod
    def of_file(cls, path: Any) -> Recipe:
        """Read a saved model's recipe. One that was saved from Python has no env."""
        header = read_header(path)
        notes = header.get("notes") or {}
        if "exactly" in notes:
            return cls(**_literal(notes["exactly"]))
        ours = [name for name in header["agent"] if name in catalog.agents.__all__]
        agent = (ours or header["agent"])[0]
        if "env" not in notes or "env_settings" not in notes:
            return cls(agent, {}, None, {})
        return cls(
            notes.get("agent", agent),
            notes.get("settings", {}),
            notes["env"],
            notes["env_settings"],
            notes.get("wrappers", []),
            notes.get("n_envs", 1),
        )

    def on(
        self, env: str | None, env_settings: dict[str, Any], wrappers: Sequence[str] = ()
    ) -> Recipe:
        """Return the recipe for another env, or other settings. The wrappers stay unless given."""
        if env is None and self.env is None:
            raise ValueError("the model does not name its env; give one")
        if env is None:
            env, env_settings = str(self.env), self.env_settings | env_settings
        env, env_settings = _world(env, env_settings)
        return replace(
            self, env=env, env_settings=env_settings, wrappers=list(wrappers or self.wrappers)
        )

    def env_maker(self, **more: Any) -> Callable[[], Any]:
        """Return what makes the env, without the wrappers that the agent adds."""
        # Importing a wrapper may register the env, as MiniGrid's do.
        wrappers = [catalog.wrapper_of(wrapper) for wrapper in self.wrappers]
        maker = functools.partial(catalog.make_env, self.env, **self.env_settings | more)
        return functools.partial(catalog.make_wrapped, maker, wrappers) if wrappers else maker

    def load(self, path: Any, n_envs: int = 1, **more: Any) -> tuple[Any, Any]:
        """Return the saved model, and its env as the model plays it."""
        kind, settings = catalog.agent_class(self.agent), dict(self.settings)
        env = catalog.make_copies(kind, self.env_maker(**more), settings, n_envs)
        if not inspect.isclass(kind):  # A factory, which may wrap the env.
            fresh = catalog.make_agent(kind, env, 0, settings)
            kind, env = type(fresh), fresh.env
        # A tabular or linear agent's file cannot hold options that are the user's callables.
        if catalog.takes_one_env(kind) and ":" in str(settings.get("options")):
            return kind.load(path, env, options=catalog.option_set(settings["options"], env)), env
        return kind.load(path, env), env


@contextlib.contextmanager
def new_model(recipe: Recipe, seed: int, out: Path) -> Iterator[tuple[Any, Path]]:
    """Yield an untrained model, and a file that is reserved for it.

    A bare `out` must be free under both suffixes, or it would name two models.
    """
    with contextlib.ExitStack() as stack:
        for path in [out] if out.suffix else [f"{out}{suffix}" for suffix in SUFFIXES]:
            stack.enter_context(new_file(path))
        kind = catalog.agent_class(recipe.agent)
        if recipe.n_envs > 1 and catalog.takes_one_env(kind):
            raise ValueError(f"{recipe.agent} learns in one env; leave out --n-envs")
        settings = dict(recipe.settings)
        env = catalog.make_copies(kind, recipe.env_maker(), settings, recipe.n_envs)
        model = catalog.make_agent(kind, env, seed, settings)
        if not hasattr(model, "notes"):
            raise ValueError(
                f"train takes the agents of gym_options.agents, not {recipe.agent}; sweep takes any"
            )
        model.notes = {**model.notes, **recipe.notes()}
        suffix = ".npz" if is_tabular_or_linear(model) else ".zip"
        yield model, out if out.suffix else Path(f"{out}{suffix}")


def _refuse_change(what: str, saved: Any, given: Any) -> None:
    if _as_json(saved) != _as_json(given):
        was = "another" if len(repr(saved)) > 60 else repr(saved)
        raise ValueError(f"--resume keeps the saved {what}, which is {was}; leave it out")


def _saved_recipe(path: Path, given: Recipe) -> Recipe:
    """Return a file's recipe, if all that is given (an empty field is not) agrees with it."""
    saved, kind = Recipe.of_file(path), read_header(path)["agent"][0]
    if saved.env is None:  # It was saved from Python.
        saved = saved.on(given.env, given.env_settings, given.wrappers)
        saved = replace(saved, n_envs=given.n_envs or 1)
    if given.agent and getattr(catalog.agent_class(given.agent), "__name__", None) == kind:
        saved = replace(saved, agent=given.agent)
    elif given.agent:
        _refuse_change("agent", saved.agent, given.agent)
    if inspect.isclass(found := catalog.agent_class(saved.agent)) and found.__name__ != kind:
        raise ValueError(f"{path} was saved by {kind}; pass --agent module:{kind}")
    saved = saved.on(None, {})
    env, env_settings = _world(given.env or str(saved.env), given.env_settings)
    _refuse_change("env", saved.env, env)
    _refuse_change("wrappers", saved.wrappers, given.wrappers or saved.wrappers)
    _refuse_change("number of envs", saved.n_envs, given.n_envs or saved.n_envs)
    for what, ours, theirs in [
        ("env's", saved.env_settings, env_settings),
        ("agent's", saved.settings, given.settings),
    ]:
        for name, value in theirs.items():
            _refuse_change(f"{what} {name}", ours.get(name, "the default"), value)
    return saved


@contextlib.contextmanager
def resumed_model(given: Recipe, seed: int | None, out: Path) -> Iterator[tuple[Any, Path]]:
    """Yield the model saved in `out`, on its own env, and its reserved file."""
    path = Path(find_saved(out))
    with reserved_file(path):
        if not path.is_file():
            raise ValueError(f"there is no model {out} to resume")
        recipe = _saved_recipe(path, given)
        model = recipe.load(path, recipe.n_envs)[0]
        if seed is not None:
            _refuse_change("seed", model.seed, seed)
        model.notes = {**model.notes, **recipe.notes()}
        yield model, path
