"""How bundles fare under changes that training never makes, and on photos of none of their classes.

    unseen.py TEST OTHERS BUNDLE...

TEST holds a folder of JPEG photos for each of the bundles' classes, and OTHERS for other classes.
"""

import argparse
from io import BytesIO
from pathlib import Path

import pandas as pd
from PIL import Image

from pipeline import Classifier


def darken(photo):
    return photo.point(lambda value: round(255 * (value / 255) ** 1.5))


def compress(photo):
    file = BytesIO()
    photo.save(file, "JPEG", quality=15)
    return Image.open(file)


def answers(classifier, folder, change=Image.Image.copy):
    return [
        (path.parent.name, classifier.predict(change(Image.open(path).convert("RGB"))))
        for path in sorted(folder.glob("*/*.jpg"))
    ]


def figures_of(classifier, test, others):
    changes = {"as taken": Image.Image.copy, "gamma 1.5": darken, "JPEG 15": compress}
    given = {name: answers(classifier, test, change) for name, change in changes.items()}
    outcomes = {
        name: [answer.label == label for label, answer in pairs] for name, pairs in given.items()
    }
    outcomes["unsure"] = [answer.unsure for _, answer in given["as taken"]]
    outcomes["others unsure"] = [answer.unsure for _, answer in answers(classifier, others)]
    return {name: 100 * sum(each) / len(each) for name, each in outcomes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path)
    parser.add_argument("others", type=Path)
    parser.add_argument("bundles", nargs="+")
    arguments = parser.parse_args()
    table = pd.DataFrame(
        {
            bundle: figures_of(Classifier(bundle), arguments.test, arguments.others)
            for bundle in arguments.bundles
        }
    ).T
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
