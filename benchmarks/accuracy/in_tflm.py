"""Score runs' LiteRT files in real TFLM, in an arena of just the size that each run promised.

    in_tflm.py TEST_FOLDER RUN...

TEST_FOLDER has a folder for each class. The kernels are the host's, so are no board's fast ones.
The host's pointers have 64 bits, so a run with a `--board` gets the arena that the host needs.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

from pipeline.targets.litert_micro import MARGIN_BYTES
from profiling.card import CARD_FILE, LITERT_FILE, read_card
from profiling.classifier import pixels_for
from profiling.runtimes.litert_runner import arena_bytes


def promised_arena(run):
    with (run / "report" / "results.csv").open(encoding="utf-8-sig") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    return int(rows[f"models/searched/{LITERT_FILE}"]["ram_bytes"])


def accuracy(bundle, arena, test):
    card, right = read_card(bundle / CARD_FILE), []
    interpreter = Interpreter.from_file(str(bundle / LITERT_FILE), arena_size=arena)
    for path in test.glob("*/*"):
        interpreter.set_input((pixels_for(card, path)[None].astype(int) - 128).astype("int8"), 0)
        interpreter.invoke()
        right.append(card.classes[interpreter.get_output(0).argmax()] == path.parent.name)
    return np.mean(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    arguments = parser.parse_args()
    for run in arguments.runs:
        file = run / "bundle" / LITERT_FILE
        board = json.loads((run / "run.json").read_bytes())["settings"].get("board")
        arena = arena_bytes(file) + MARGIN_BYTES if board else promised_arena(run)
        size = file.stat().st_size
        share = accuracy(run / "bundle", arena, arguments.test)
        print(f"{run}: {share:.2%}, in {arena / 1024:.1f} KiB, from a file of {size / 1024:.1f}")


if __name__ == "__main__":
    main()
