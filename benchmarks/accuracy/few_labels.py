"""What the teacher, unlabelled photos and photos of no class gain, in `quick` at 200k parameters.

    few_labels.py OUT TRASHNET FLOWERS CIFAR_TEST [--cases A,B] [--seeds 0,1,2] [--set KEY=VALUE]...

FLOWERS holds `small` and `more`. A seed also draws the few labelled photos, from which the run
takes its own validation split. Runs are kept in OUT, so it goes on where it stopped.
"""

import argparse
import json
import random
import shutil
from itertools import product
from pathlib import Path

import pandas as pd

import pipeline

LABELS_A_CLASS = {"trashnet": 40, "flowers": 20, "digits": 15}
SETS = "trashnet", "flowers"
CASES = [
    *(f"{name}-{kind}" for kind in ("unlabelled", "all", "few", "junk") for name in SETS),
    "flowers-more",
    "trashnet-unknown",
]
SHARED = {
    "preset": "quick",
    "pretrained": True,
    "max_params": "200k",
    "sure_accuracy": "95%",
    "baselines": "none",
    "precision": "fp32",
    "profile.runtimes": "onnxruntime-cpu",
}


def photos_in(folder):
    return sorted(folder.rglob("*.jpg"))


def gathered(folder, photos):
    for index, photo in enumerate(photos):
        (own := folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        if not (copy := own / f"{index}.jpg").exists():
            shutil.copyfile(photo, copy)
    return folder


def sources_of(case, roots, folder, generator):
    name, kind = case.split("-")
    root, more = roots[name], roots["flowers"].parent / "more"
    others = photos_in(roots["flowers" if name == "trashnet" else "trashnet"] / "train")
    if kind == "all":
        return {"data": root}
    if kind == "more":
        return {"data": root, "unlabelled": more}
    if kind == "unknown":
        return {
            "data": root,
            "unknown": gathered(folder / "unknown", generator.sample(others, 200)),
        }
    classes = map(photos_in, sorted((root / "train").iterdir()))
    few = [
        photo
        for each in classes
        for photo in generator.sample(each, min(len(each), LABELS_A_CLASS[name]))
    ]
    gathered(folder / "data/train", few)
    gathered(folder / "data/test", photos_in(root / "test"))
    if kind == "few":
        return {"data": folder / "data"}
    rest = [photo for photo in photos_in(root / "train") if photo not in few]
    rest += photos_in(more) if name == "flowers" else []
    if kind == "junk":
        swapped = len(rest) // 5
        rest = generator.sample(rest, len(rest) - swapped) + generator.sample(others, swapped)
    return {"data": folder / "data", "unlabelled": gathered(folder / "unlabelled", rest)}


def figures_of(results, strangers):
    checks = json.loads((results.folder / "checks.json").read_bytes())
    sure, right = next(row[1:] for row in checks["answered"] if row[0] == checks["unsure_below"])
    figures = {"test": results.rows[0]["accuracy"], "unsure": 1 - sure, "sure and right": right}
    classifier = pipeline.Classifier(results.folder)
    for name, photos in strangers.items():
        figures[f"{name} unsure"] = sum(classifier.predict(p).unsure for p in photos) / len(photos)
    return {name: 100 * share for name, share in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("out", "trashnet", "flowers", "cifar_test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--set", action="append", default=[], dest="changes")
    arguments = parser.parse_args()
    roots = {"trashnet": arguments.trashnet, "flowers": arguments.flowers / "small"}
    strangers = {
        "flowers": photos_in(roots["flowers"] / "test"),
        "CIFAR": photos_in(arguments.cifar_test),
    }
    rows = []
    for seed, case in product(arguments.seeds.split(","), arguments.cases.split(",")):
        folder, is_unknown = arguments.out / f"{case}-{seed}", case.endswith("unknown")
        settings = SHARED | sources_of(case, roots, folder, random.Random(seed)) | {"seed": seed}
        settings |= {"sure_accuracy": None} if is_unknown else {}
        settings |= dict(change.split("=", 1) for change in arguments.changes)
        results = pipeline.run(settings, folder / "run")
        rows.append({"case": case, **figures_of(results, strangers if is_unknown else {})})
        print(f"Seed {seed}: {rows[-1]}", flush=True)
    print(pd.DataFrame(rows).groupby("case").agg(["mean", "std"]).round(1).to_string())


if __name__ == "__main__":
    main()
