"""Compare `plan --estimate` with the peak memory of real runs' stages, on a CPU. Linux only."""

import argparse
import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

PIPELINE = sys.executable, "-m", "pipeline"


def peak_bytes(*words):
    process = subprocess.Popen([*PIPELINE, *words], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"pipeline {words[0]} failed.")
    return 1024 * usage.ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="+")
    parser.add_argument("--data", default="demo")
    arguments = parser.parse_args()
    for budget in arguments.budgets:
        words = (
            f"--data={arguments.data}",
            f"--max-params={budget}",
            "--preset=quick",
            "--device=cpu",
        )
        words += "--baselines=none", "--set=search.finalists=1", "--set=search.steps=10"
        words += "--set=train.steps=8", "--set=train.validations=1"
        plan = subprocess.check_output([*PIPELINE, "plan", *words, "--estimate", "--json"])
        with TemporaryDirectory() as run:
            peaks = {"search": peak_bytes("search", *words, "--out", run)}
            peaks["searched"] = peak_bytes("retrain", run)
        for job, peak in peaks.items():
            said = json.loads(plan)["estimate"][job]["memory_bytes"]
            figures = f"{said / 1e9:.2f} GB for {peak / 1e9:.2f} ({said / peak - 1:+.0%})"
            print(f"{budget}, {job}: {figures}", flush=True)


if __name__ == "__main__":
    main()
