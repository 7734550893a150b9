import numpy as np
import pytest
from PIL import Image


def save_png(image, stem):
    image.save(f"{stem}.png")


@pytest.fixture
def write_set(tmp_path):
    """Write SPLIT/CLASS/IMAGE. The same arguments always give the same noise."""

    def write(name, save=save_png, classes=("cat", "dog"), splits=None, size=(8, 8), mode="RGB"):
        random = np.random.default_rng(0)
        for split, count in (splits or {"train": 8, "val": 2, "test": 2}).items():
            for label in classes:
                folder = tmp_path / name / split / label
                folder.mkdir(parents=True, exist_ok=True)
                for index in range(count):
                    pixels = random.integers(0, 256, (*size, 3), dtype=np.uint8)
                    save(Image.fromarray(pixels).convert(mode), folder / f"{index:03}")
        return tmp_path / name

    return write
