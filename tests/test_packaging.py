import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT


def run(code, **settings):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True, **settings
    ).stdout


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import gym_options", {"torch", "numba", "pygame", "matplotlib", "scipy"}),
        (
            "from gym_options import discovery, kernels, agents as a\n"
            "a.TDC, a.Sarsa('FrozenLake-v1').learn(9)",
            {"torch", "pygame"},
        ),
    ],
)
def test_imports_stay_light(code, absent):
    assert not absent & set(run(f"{code}; import sys; print(*sys.modules)").split())


def test_the_wheel_holds_everything_and_runs_with_no_writable_cache(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in "gym_options", "agents", "wrappers":  # Without the symlinks, as on Windows.
        shutil.copytree(
            ROOT / folder,
            source / folder,
            ignore=shutil.ignore_patterns("__pycache__", "agents", "wrappers"),
        )
    wanted = {
        "gym_options/" + path.relative_to(source).as_posix().removeprefix("gym_options/")
        for path in source.rglob("*.*")
    }
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if "dist-info" not in name} == wanted
        wheel.extractall(site)
    for folder in [path for path in site.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()  # A file in a folder's place stops even root.
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    code = "import gym_options.agents as a\n"
    code += "print(a.__file__, a.TD('FrozenLake-v1').learn(99).num_timesteps)"
    assert run(code, cwd=site, env={**os.environ, **blocked}).split() == [
        str(site / "gym_options/agents/__init__.py"),
        "99",
    ]


def test_no_test_module_imports_another():
    imports = re.compile(r"^\s*(from|import) tests\b.*\btest_", re.MULTILINE)
    assert [x for x in ROOT.glob("tests/**/*.py") if imports.search(x.read_text("utf-8"))] == []
