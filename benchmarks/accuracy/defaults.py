"""How the defaults do on every kind of job, with no option but the budget.

    defaults.py OUT DATA [--cases A,B] [--seeds 0,1,2] [--teachers default,on,off] [--set KEY=VALUE]

Run this for every change of a default, and choose by the validation score. DATA holds the folders
trashnet, flowers (with small and more), digits, solar and letters. The variants are drawn from
those by the seed. Each run also asks for sure answers to be right 90% of the time, which sets only
its threshold. Runs are kept in OUT, so the benchmark goes on where it stopped.
"""

import argparse
import json
import random
from itertools import product
from pathlib import Path

import pandas as pd
from few_labels import gathered, photos_in, sources_of

import pipeline

SETS = {name: name for name in ("trashnet", "digits", "solar", "letters")}
SETS["flowers"] = "flowers/small"
FEW = [
    f"{name}-{kind}" for name in ("trashnet", "flowers", "digits") for kind in ("few", "unlabelled")
]
CASES = [*SETS, "solar-rare", *FEW]
TEACHERS = {"default": {}, "on": {"teacher": True}, "off": {"teacher": "none"}}
RARE_CLASS, KEPT_ONE_IN = "defective", 8


def with_rare_defects(root, folder):
    """Keep one defect in eight for training and validation. The test split stays whole."""
    for own in root.glob("*/*/"):
        is_thinned = own.name == RARE_CLASS and own.parent.name != "test"
        gathered(folder / own.parent.name, photos_in(own)[:: KEPT_ONE_IN if is_thinned else 1])
    return {"data": folder}


def sources(case, data, folder, seed):
    roots = {name: data / place for name, place in SETS.items()}
    if case in SETS:
        return {"data": roots[case]}
    if case == "solar-rare":
        return with_rare_defects(roots["solar"], folder / "data")
    return sources_of(case, roots, folder, random.Random(seed))


def figures_of(results):
    def stored(name):
        path = results.folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    row = next(x for x in results.rows if (x["name"], x["precision"]) == ("searched", "fp32"))
    metrics, checks = stored("models/searched/metrics.json"), stored("checks.json")
    confusion = metrics["files"]["fp32"]["confusion"]
    counts = pd.DataFrame(confusion, columns=["label", "answer", "images"])
    right = counts["images"] * (counts["label"] == counts["answer"])
    recalls = right.groupby(counts["label"]).sum() / counts.groupby("label")["images"].sum()
    sure = next((x[2] for x in checks["answered"] if x[0] == checks["unsure_below"]), float("nan"))
    return {
        "validation": 100 * metrics["training"]["val_accuracy"],
        "test": 100 * row["accuracy"],
        "balanced": 100 * row["balanced_accuracy"],
        "lowest recall": 100 * float(recalls.min()),
        "sure and right": 100 * sure,
        "promised": bool(checks["promise"] and not checks["promise"]["doubt"]),
        "teacher's weight": stored("teacher/head/metrics.json").get("weight", 0),
        "minutes": sum(stage["seconds"] for stage in stored("run.json")["stages"].values()) / 60,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--teachers", default="default")
    parser.add_argument("--set", action="append", default=[], dest="changes")
    arguments, rows = parser.parse_args(), []
    axes = (getattr(arguments, name).split(",") for name in ("seeds", "cases", "teachers"))
    for seed, case, teacher in product(*axes):
        folder = arguments.out / f"{case}-{seed}"
        settings = sources(case, arguments.data, folder, seed) | TEACHERS[teacher]
        if teacher == "off":
            settings.pop("unlabelled", None)
        settings |= {"max_params": "200k", "sure_accuracy": "90%", "seed": seed}
        settings |= dict(change.split("=", 1) for change in arguments.changes)
        results = pipeline.run(settings, folder / f"teacher-{teacher}")
        rows.append({"case": case, "teacher": teacher, **figures_of(results)})
        print(json.dumps({"seed": seed} | rows[-1]), flush=True)
    print(pd.DataFrame(rows).groupby(["case", "teacher"]).agg(["mean", "std"]).round(1).to_string())


if __name__ == "__main__":
    main()
