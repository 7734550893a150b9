"""How much of the search's gain comes from α, and how much from the macro-architecture alone.

    alpha_share.py OUT DATA BUDGET... [--seeds 0,1,2]

Each BUDGET is a setting, such as max_macs=10M. A seed makes two runs. The first is the whole
search, with `unsearched` as its rival. The second holds α still, and spends the time that this
saves on a longer training. Runs are kept in OUT, so it goes on where it stopped.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import pipeline
from pipeline.store.folder import Run

SHARED = {"precision": "fp32", "profile.runtimes": "onnxruntime-cpu"}
STILL_ALPHA = {
    "search.steps": 1,
    "search.alpha_learning_rate": 0,
    "search.beta_learning_rate": 0,
    "search.finalists": 1,
}
OF_ALPHA, OF_THE_REST = ("search", "search/fit"), ("search/outline", "retrain/searched")


def seconds(run, jobs):
    return sum(run.record.jobs[job].seconds for job in jobs)


def figures_of(results, name):
    run = Run.open(results.folder)
    training = json.loads((run.folder / "models" / name / "metrics.json").read_bytes())["training"]
    jobs = OF_ALPHA + OF_THE_REST if name == "searched" else [f"retrain/{name}"]
    return {
        "validation": 100 * training["val_accuracy"],
        "test": 100 * next(row["accuracy"] for row in results.rows if row["name"] == name),
        "steps": training["steps"],
        "seconds": seconds(run, jobs),
    }


def compared(settings, folder):
    whole = pipeline.run(settings | {"baselines": "unsearched"}, folder / "whole")
    yield "unsearched", figures_of(whole, "unsearched")
    yield "with alpha", (own := figures_of(whole, "searched"))
    steps = round(own["steps"] * own["seconds"] / seconds(Run.open(whole.folder), OF_THE_REST))
    longer = {"train.steps": steps, "train.min_steps": steps, "baselines": "none"}
    alone = pipeline.run(settings | STILL_ALPHA | longer, folder / "alone")
    yield "macro-architecture alone", figures_of(alone, "searched")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("budget", nargs="+")
    parser.add_argument("--seeds", default="0,1,2")
    arguments, rows = parser.parse_args(), []
    settings = SHARED | dict(each.split("=", 1) for each in arguments.budget)
    for seed in arguments.seeds.split(","):
        own = settings | {"data": arguments.data, "seed": seed}
        for model, figures in compared(own, arguments.out / f"seed-{seed}"):
            rows.append({"model": model} | figures)
            print(json.dumps({"seed": seed} | rows[-1]), flush=True)
    print(pd.DataFrame(rows).groupby("model").agg(["mean", "std"]).round(1).to_string())


if __name__ == "__main__":
    main()
