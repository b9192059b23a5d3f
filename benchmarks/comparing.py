"""From a question to a figure."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import Row, benchmark, run_command


@benchmark
def mountain_car():
    """`gym-options compare MountainCar-v0 --jobs 1`: 3 agents, 5 seeds, 100,000 steps and 21
    evaluations each, from the start of Python to the figure. The 15 runs are independent, so two
    cores take the time of 8 of them. Returns are interquartile means with 95% intervals."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_command(folder, "compare", "MountainCar-v0", "--jobs", 1, "--out", "out")
        table = Path(folder, "out", "table.md").read_text(encoding="utf-8").splitlines()[2:]
        images = Path(__file__).parents[1] / "docs" / "images"
        shutil.copy(Path(folder, "out", "figure.png"), images / "compare-mountain-car.png")
    measured = f"{seconds:.0f} s of CPU, or about {seconds * 8 / 15:.0f} s on two cores"
    yield Row("the whole command", "under 180 s on two cores", measured, seconds * 8 / 15 < 180)
    for line in table:
        agent, _, final, throughout, _ = (cell.strip() for cell in line.strip("|").split("|"))
        yield Row(f"{agent}: final return; throughout", "", f"{final}; {throughout}")
