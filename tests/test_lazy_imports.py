"""Users' code is followed through the `lazy import` of Python 3.15."""

import importlib
import sys

import gymnasium as gym
import pytest

from gym_options._jit import kernel
from gym_options.experiments.fingerprints import Reach
from gym_options.options import NotTabularError, Option, known_tables

pytestmark = [
    pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports"),
    pytest.mark.parametrize(
        "script",
        [
            "lazy from lazy_helper import act\ndef policy(state): return act(state)",
            "lazy import lazy_helper\ndef policy(state): return lazy_helper.act(state)",
        ],
    ),
]


@pytest.fixture
def policy_that(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def make(returns):
        (tmp_path / "lazy_helper.py").write_text(f"import random\ndef act(state): return {returns}")
        importlib.invalidate_caches()
        sys.modules.pop("lazy_helper", None)
        exec(script, names := {"__name__": "script"})
        return names["policy"]

    yield make
    sys.modules.pop("lazy_helper", None)


def test_an_edit_behind_one_changes_a_sweeps_fingerprint(policy_that):
    first, again, edited = (Reach().digest(policy_that(returns)) for returns in "112")
    assert first == again != edited


def test_an_option_is_tabulated_only_if_what_it_imports_is_markov(policy_that):
    env = gym.make("GridWorld-v0", layout="S.G")
    assert known_tables([Option(policy_that("3"))], env).policy[0, 0, 3] == 1
    with pytest.raises(NotTabularError, match="effects are unknown"):
        known_tables([Option(policy_that("int(random.random() < 2)"))], env)


def test_a_kernel_is_compiled_with_what_it_imports(policy_that):
    assert kernel(policy_that("state + 1"))(1) == 2
