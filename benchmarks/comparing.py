"""From a question to a figure."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Row, benchmark


@benchmark
def mountain_car():
    """Wall time of `gym-options compare MountainCar-v0 --jobs 2`: 3 agents, 5 seeds, 100,000 steps
    and 21 evaluations each, from the start of Python to the figure. Returns are interquartile means
    with 95% intervals."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, "-m", "gym_options", "compare", "MountainCar-v0", "--jobs", "2"]
        subprocess.run([*command, "--out", "out"], cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        table = Path(folder, "out", "table.md").read_text(encoding="utf-8").splitlines()[2:]
        images = Path(__file__).parents[1] / "docs" / "images"
        shutil.copy(Path(folder, "out", "figure.png"), images / "compare-mountain-car.png")
    yield Row("the whole command", "under 180 s on two cores", f"{seconds:.0f} s", seconds < 180)
    for line in table:
        agent, _, final, throughout, _ = (cell.strip() for cell in line.strip("|").split("|"))
        yield Row(f"{agent}: final return; throughout", "", f"{final}; {throughout}")
