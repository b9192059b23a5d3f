"""No misuse makes a kernel read or write outside an array."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gym_options import agents
from tests.helpers import ROOT, room


def test_random_misuse_stays_in_bounds():
    run = subprocess.run(
        [sys.executable, "-m", "tests.agents.misuse", "400"],
        cwd=ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert float(run.stdout) > 0.7  # Most rounds go on to learn, and so reach the kernels.


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("now", "state", 8), ("now", "option", -1), ("trace.cells", 0, 32), ("trace.size", 0, 31)],
)
def test_a_file_whose_arrays_do_not_fit_each_other(name, field, value, tmp_path):
    agent = agents.Sarsa(room(), trace_decay=0.5)
    agent._arrays[name][field] = np.int64(value)
    agent.save(tmp_path / "agent")
    with pytest.raises(ValueError, match=f"the array '{name[:3]}"):
        agents.Sarsa.load(tmp_path / "agent")
