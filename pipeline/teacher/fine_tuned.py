"""The teacher of a stored run from before they were frozen: a whole network, fine-tuned."""

import math
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.schema import TrainRecipe
from pipeline.data.dataset import Shape
from pipeline.networks.model import Model
from pipeline.networks.pretrained.hub import TimmModel
from profiling.images import ImageSize

ENLARGEMENT = 1.5
LEAST_SIDE = 96
"""A whole network does poorly on a student's small input, so the teacher sees it enlarged."""
SHARE_OF_STEPS = 1 / 3
MOST_BATCH = 64
HEAD_RATE_FACTOR = 6.0
"""The new classifier learns this much faster than the rest, which a high rate would spoil."""


class _Teacher(nn.Module):
    def __init__(self, features: Any, size: ImageSize, classes: int) -> None:
        super().__init__()
        features.reset_classifier(0)
        self.features, self.size = features, size
        self.linear = nn.Linear(features.head_hidden_size, classes)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        enlarged = functional.interpolate(images, self.size, mode="bilinear")
        logits: Tensor = HEAD_RATE_FACTOR * self.linear(self.features(enlarged))
        return logits


def teacher_model(source: TimmModel, shape: Shape) -> Model:
    """Takes the student's pixels. Normalising makes three channels of a grey one."""
    own = ImageSize(*source.about["input_size"][1:])
    side = min(own.side, max(ENLARGEMENT * shape.size.side, LEAST_SIDE))
    # Multiples of 32 suit every stride and patch size but a fixed input's.
    enlarged = ImageSize(
        *(32 * math.ceil(n * side / shape.size.side / 32 - 0.5) or 32 for n in shape.size)
    )
    body = _Teacher(
        source.load(), own if source.about["fixed_input_size"] else enlarged, shape.classes
    )
    return Model(body, source.about["mean"], source.about["std"])


def teacher_recipe(recipe: TrainRecipe, images: int) -> TrainRecipe:
    steps = math.ceil(SHARE_OF_STEPS * recipe.total_steps(images))
    changes = {"steps": steps, "epochs": None, "tuning_rate": recipe.tuning_rate / HEAD_RATE_FACTOR}
    return recipe.model_copy(update=changes | {"batch_size": min(recipe.batch_size, MOST_BATCH)})
