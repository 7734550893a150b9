"""A whole target in one module: its loader wants each file to carry 8 KB of notes."""

import onnx

from pipeline.budget import Cost
from pipeline.layers import Classify
from pipeline.targets.target import ModelFile, Target

NOTES = "n" * 8000


def write_with_notes(export, path):
    model = onnx.load(export.source)
    model.doc_string = NOTES
    onnx.save(model, path)
    return {}


class Annotated(Target):
    runtime = "onnxruntime-cpu"
    sized_file = timed_file = "noted"

    @property
    def files(self):
        return {"noted": ModelFile("model.noted.onnx", "fp32", write_with_notes)}

    def estimate(self, layers, size):
        notes = len(NOTES) * isinstance(layers[-1], Classify)
        return Cost(file_bytes=4 * sum(layer.params for layer in layers) + notes)
