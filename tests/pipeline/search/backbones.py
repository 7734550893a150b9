"""What the tests of searches within pretrained networks share."""

from pipeline.config.options import checked
from pipeline.data.dataset import Shape
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec

LITE = Shape(6, 96, 128, 3)


def setup_for(folder, **given):
    usual = {"preset": "quick", "pretrained": str(folder), "max_params": "1G"}
    return Setup.of(first_spec(checked(usual | given)))
