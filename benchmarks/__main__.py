"""Run benchmarks on one thread and rewrite docs/benchmarks.md from the stored results."""

import argparse
import importlib
import json
import os
import platform
import statistics
from pathlib import Path

from benchmarks.harness import BENCHMARKS, Row

HERE = Path(__file__).parent
RESULTS = HERE / "results"
INTRODUCTION = """# Benchmarks

`make benchmarks` reruns everything and rewrites this page. `python -m benchmarks NAME` reruns one
section, or all whose names start with `NAME`. Each ratio compares both sides in one run on one
thread. Times are the process's CPU time unless a section says wall time.
"""


def machine() -> str:
    import cpuinfo

    cpu = cpuinfo.get_cpu_info()["brand_raw"]
    return f"{cpu}, {os.cpu_count()} cores, Python {platform.python_version()}"


def write_page() -> None:
    results = {path.stem: json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))}
    usual = statistics.mode(result["machine"] for result in results.values())
    lines = [INTRODUCTION, f"Unless a section says otherwise, measured on: {usual}.\n"]
    for name, result in results.items():
        where = "" if result["machine"] == usual else f" Measured on: {result['machine']}."
        lines += [f"## {name}\n", f"{result['method']}{where}\n"]
        lines += ["| work | target | measured | met |", "|---|---|---|---|"]
        for row in map(Row._make, result["rows"]):
            met = {True: "yes", False: "**no**", None: ""}[row.met]
            lines.append(f"| {row.work} | {row.target} | {row.measured} | {met} |")
        lines.append("")
    (HERE.parent / "docs" / "benchmarks.md").write_text("\n".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="a module, or module.function; default: all")
    parser.add_argument("--page-only", action="store_true", help="run nothing")
    arguments = parser.parse_args()
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    everything = [path.stem for path in sorted(HERE.glob("[a-z]*.py")) if path.stem != "harness"]
    for wanted in [] if arguments.page_only else arguments.names or everything:
        importlib.import_module(f"benchmarks.{wanted.split('.')[0]}")
        names = [name for name in BENCHMARKS if f"{name}.".startswith(f"{wanted}.")]
        if arguments.names and not names:
            parser.error(f"no benchmark is named {wanted}; choose from {', '.join(BENCHMARKS)}")
        for name in names:
            rows = []
            for row in BENCHMARKS[name]():
                print(name, *row, sep=" | ", flush=True)
                rows.append(row._replace(met=None if row.met is None else bool(row.met)))
            method = " ".join((BENCHMARKS[name].__doc__ or "").split())
            result = {"machine": machine(), "method": method, "rows": rows}
            (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    write_page()


if __name__ == "__main__":
    main()
