"""A table of text, which the terminal, Markdown and HTML all show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

MAX_CLASSES_IN_A_MATRIX = 30
CONFUSIONS_TO_LIST = 30


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    marked: tuple[int, ...] = ()
    """The indices of the rows that are highlighted."""


def size_in_words(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} KB"


def confusion_tables(classes: Sequence[str], counts: Counter[tuple[str, str]]) -> list[Table]:
    """`counts` has the number of images for each pair of a label and an answer. If there are too
    many classes for a matrix, the most common confusions are listed in its place.
    """
    images: Counter[str] = Counter()
    answers: Counter[str] = Counter()
    for (label, answer), count in counts.items():
        images[label] += count
        answers[answer] += count

    def share(name: str, of: Counter[str]) -> str:
        return f"{100 * counts[name, name] / of[name]:.1f}" if of[name] else ""

    header = ["True class", "Images", "Precision %", "Recall %"]
    rows = [
        [name, str(images[name]), share(name, answers), share(name, images)] for name in classes
    ]
    if len(classes) <= MAX_CLASSES_IN_A_MATRIX:
        rows = [row + [str(counts[row[0], answer]) for answer in classes] for row in rows]
        title = "Each class, and the confusion matrix, which has a column for each answer"
        return [Table(title, [*header, *classes], rows)]
    errors = [[*pair, str(count)] for pair, count in counts.most_common() if pair[0] != pair[1]]
    commonest = errors[:CONFUSIONS_TO_LIST]
    return [
        Table("Each class", header, rows),
        Table("The commonest confusions", ["True class", "Answer", "Images"], commonest, (0, 1)),
    ]
