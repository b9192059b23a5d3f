"""rl-zoo3 with our agents: `python -m gym_options.experiments.zoo train --algo oc --env ID`.

The algorithms are `oc`, `a2oc` and `dqnoc`. `enjoy` works in place of `train`.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from gym_options import _checks as check
from gym_options.agents import A2OC, DQNOC, OptionCritic

ALGORITHMS: dict[str, Any] = {"oc": OptionCritic, "a2oc": A2OC, "dqnoc": DQNOC}
HYPERPARAMETERS = Path(__file__).with_name("zoo.yml")


def main() -> None:
    """Register the agents, and hand the command line over to rl-zoo3."""
    from rl_zoo3 import ALGOS, enjoy, train

    ALGOS.update(ALGORITHMS)
    command = check.choice(
        "the command", sys.argv.pop(1) if sys.argv[1:] else "", ["train", "enjoy"]
    )
    if command == "enjoy":
        enjoy.enjoy()
        return
    words = [word for argument in sys.argv for word in argument.split("=")]
    algorithm = words[words.index("--algo") + 1] if "--algo" in words[:-1] else None
    with tempfile.TemporaryDirectory() as folder:
        # The zoo reads one file for each algorithm. A later --conf-file wins.
        if algorithm in ALGORITHMS:
            file = Path(folder, f"{algorithm}.yml")
            file.write_text(yaml.safe_dump(yaml.safe_load(HYPERPARAMETERS.read_text())[algorithm]))
            sys.argv[1:1] = ["--conf-file", str(file)]
        train.train()


if __name__ == "__main__":
    main()
