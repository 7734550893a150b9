"""Work that a run no longer uses is moved to its previous/ folder, and is never deleted."""

from itertools import count
from pathlib import Path


def move_to_previous(run: Path, path: Path) -> Path:
    (previous := run / "previous").mkdir(exist_ok=True)
    places = (previous / f"{path.name}-{number}" for number in count(1))
    return path.rename(next(place for place in places if not place.exists()))
