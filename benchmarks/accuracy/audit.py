"""The audit's figures: wrong labels found, beside cleanlab if it is installed, whether it knows
when it cannot judge, and photos worth labelling.

    audit.py DATA... [--seeds 0,1,2,3,4]

copies.py measures how many planted copies are found. It makes them with `COPIES` from this file.
"""

import argparse
import io
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from pipeline.audit.label_next import worth_labelling
from pipeline.audit.labels import verdicts_on
from pipeline.commands.audit import dataset_to_audit, teacher_features
from pipeline.config.kinds import DEFAULT_TEACHER
from pipeline.config.source import DataSource
from pipeline.teacher.head import fit_head

SWAPPED_SHARE = 0.05
PLANTED = 100


def of_each_class(labels, count, generator):
    picks = (generator.permutation(np.flatnonzero(labels == c))[:count] for c in np.unique(labels))
    return generator.permutation(np.concatenate(list(picks)))


def by_cleanlab(features, labels):
    """As its guide has it, on a logistic regression's held-out answers, at three strengths."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    points = (features - features.mean(0)) / features.std(0)
    for strength in (0.001, 0.01, 1):
        model = LogisticRegression(C=strength, max_iter=200)
        shares = cross_val_predict(model, points, labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            scores = get_label_quality_scores(labels, shares, method=method)
            yield f"cleanlab {strength} {method}", np.argsort(scores)


def with_swaps(truth, generator):
    classes, count = truth.max() + 1, round(SWAPPED_SHARE * len(truth))
    swapped, labels = generator.permutation(len(truth))[:count], truth.copy()
    labels[swapped] = (truth[swapped] + generator.integers(1, classes, count)) % classes
    return labels, swapped


def wrong_labels(features, truth, generator):
    labels, swapped = with_swaps(truth, generator)
    orders = {"ours": verdicts_on(features, labels, truth.max() + 1).suspects}
    orders |= dict(by_cleanlab(features, labels)) if find_spec("cleanlab") else {}
    for name, order in orders.items():
        for times in (1, 2):
            yield f"{name}, in {times}n", np.isin(swapped, order[: times * len(swapped)]).mean()


def judging(features, truth, groups, generator):
    classes = truth.max() + 1
    own = verdicts_on(features, truth, classes, groups)
    yield "own labels, judged", own.reliable
    yield "own labels, probably wrong", len(own.probably_wrong) / len(truth)
    labels, swapped = with_swaps(truth, generator)
    verdicts = verdicts_on(features, labels, classes, groups)
    yield "swapped, judged", verdicts.reliable
    if len(verdicts.probably_wrong):
        yield "swapped, precision", np.isin(verdicts.probably_wrong, swapped).mean()


def labelling(features, labels, test, test_labels, generator):
    classes, start = labels.max() + 1, of_each_class(labels, 5, generator)

    def logits(known):
        rest = np.setdiff1d(np.arange(len(labels)), known)
        every = np.concatenate([features[known], features[rest], test])
        answers = fit_head(every, labels[known], classes, len(test)).logits[len(known) :]
        return rest, answers[: len(rest)], answers[len(rest) :]

    rest, of_rest, before = logits(start)
    yield "5 a class", (before.argmax(1) == test_labels).mean()
    picked = worth_labelling(features[start], features[rest], of_rest, 50)
    for name, places in (("picked", picked), ("random", generator.permutation(len(rest))[:50])):
        after = logits(np.r_[start, rest[places]])[2]
        yield f"and 50 {name}", (after.argmax(1) == test_labels).mean()


def saved(picture, quality):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def next_frame(picture):
    width, height = picture.size
    return saved(picture.rotate(2).crop((0.06 * width, 0.02 * height, width, 0.96 * height)), 75)


COPIES = {
    "saved again": lambda picture: saved(picture, 40),
    "scaled": lambda picture: saved(picture.reduce(2), 80),
    "mirrored": lambda picture: saved(ImageOps.mirror(picture), 80),
    "turned": lambda picture: saved(picture.rotate(90, expand=True), 80),
    "next frame": next_frame,
}


def figures(place, seeds, parts):
    dataset = dataset_to_audit(DataSource(place))
    splits = dataset.train, dataset.val, dataset.test
    train, val, test = teacher_features(DEFAULT_TEACHER, DataSource(place), dataset, splits)
    every, labels = np.r_[train, val, test], np.concatenate([split.labels for split in splits])
    groups = np.concatenate([split.groups for split in splits])
    for seed in seeds:
        generator = np.random.default_rng(seed)
        few = of_each_class(labels, 40, generator)
        rows = {
            "wrong": wrong_labels(every, labels, generator),
            "wrong-40": wrong_labels(every[few], labels[few], generator),
            "judging": judging(every, labels, groups, np.random.default_rng(seed)),
            "labelling": labelling(train, splits[0].labels, test, splits[2].labels, generator),
        }
        yield from ((place, part, *row) for part in parts for row in rows[part])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="DATA")
    parser.add_argument("--seeds", default="0,1,2,3,4")
    parser.add_argument("--parts", default="wrong,wrong-40,judging,labelling")
    arguments = parser.parse_args()
    seeds, parts = list(map(int, arguments.seeds.split(","))), arguments.parts.split(",")
    with torch.no_grad():
        rows = [row for place in arguments.sets for row in figures(place, seeds, parts)]
    table = pd.DataFrame(rows, columns=["set", "part", "figure", "share"])
    shares = table.groupby(["set", "part", "figure"], sort=False)["share"].agg(["mean", "std"])
    print((100 * shares).round(1).to_string())


if __name__ == "__main__":
    main()
