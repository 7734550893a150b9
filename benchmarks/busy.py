"""Time a short run's search and trainings alone and beside one busy process, and check that their
weights are equal.

Any arguments go to `pipeline run`, and must then give a budget.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

RUN = "-m", "pipeline", "run", "--data=demo", "--preset=quick", "--device=cpu", "--precision=fp32"
SHORT = "--set=train.steps=200", "--set=search.steps=30", "--set=profile.seconds=0.01"


def run():
    """Return the seconds of each job that trains, and all of the weights."""
    arguments = sys.argv[1:] or ["--max-params=100k"]
    with TemporaryDirectory() as folder:
        command = [sys.executable, *RUN, *SHORT, *arguments, "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        jobs = json.loads(Path(folder, "run.json").read_bytes())["jobs"]
        seconds = {
            name: job["seconds"]
            for name, job in jobs.items()
            if name.startswith(("search", "retrain")) and job["seconds"] > 1
        }
        return seconds, [path.read_bytes() for path in sorted(Path(folder).rglob("weights.*"))]


if __name__ == "__main__":
    alone, weights = run()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside, again = run()
        finally:
            busy.kill()
    for name in (name for name in alone if name in beside):
        print(f"{name}: {alone[name]:.1f} s alone, {beside[name] / alone[name]:.2f}x beside")
    print("The weights are", "the same." if weights == again else "OTHER.")
