"""Every public call documents its arguments and its result, and the docstrings' examples hold."""

import doctest
import importlib
import inspect
import re

import pytest

from docs.reference import SECTIONS, members, public_attributes
from tests.helpers import ROOT

PUBLIC = {name: value for section in SECTIONS for name, value in members(section).items()}
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("gym_options.")
    for folder in ("gym_options", "agents", "wrappers")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8") and path.resolve() == path
]
MAIN = """
    FiniteMDP Option SMDPWrapper OptionCritic TabularOptionCritic SMDPPPO GridWorld Errands solve
    hallway_options score run_episode sweep SweepResult learning_curves options
"""


def gaps(value, *, is_method=False):
    """Return the arguments that a docstring leaves out, and "Returns" if it leaves that out."""
    text = inspect.getdoc(value) or ""
    sections = re.findall(r"^(?:Args|Attributes):\n((?:    .*\n?|\n)*)", text, re.MULTILINE)
    entries = re.findall(r"^    ([\w*, ]+): ", "".join(sections), re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(entries)))
    try:
        signature = inspect.signature(value)
    except ValueError:  # An exception's class.
        return [] if text else ["a docstring"]
    names = [x for x in signature.parameters if x not in ("self", "cls") and x[0] != "_"]
    missing = [name for name in names if name not in described] + ["a docstring"] * (not text)
    result = r"^(Returns|Yields):" + r"|\A(Return|Yield)" * is_method
    has_result = not inspect.isclass(value) and signature.return_annotation not in ("None", None)
    return missing + ["Returns"] * (has_result and not re.search(result, text, re.MULTILINE))


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_and_result_is_documented(name):
    value = PUBLIC[name]
    found = {name: gaps(value)}
    for attribute, member in public_attributes(value).items() if inspect.isclass(value) else ():
        if inspect.isroutine(bound := getattr(value, attribute)) and callable(bound):
            found[bound.__qualname__] = gaps(bound, is_method=True)
        elif not member.__doc__:
            found[attribute] = ["a docstring"]
    assert {key: missing for key, missing in found.items() if missing} == {}


def test_the_check_finds_what_is_missing():
    def scale(x, factor, *more) -> float:
        """Multiply x by a factor.

        Args:
            x: a number.
        """

    assert gaps(scale) == ["factor", "more", "Returns"]


def test_the_main_calls_have_examples():
    with_example = {name.rpartition(".")[2] for name, x in PUBLIC.items() if ">>>" in x.__doc__}
    assert set(MAIN.split()) - with_example == set()


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(f"gym_options.{module}"))
    assert tried and not failed
