import json

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from exporters.activations import peak_activation_bytes
from exporters.writers.fp16 import write_fp16
from exporters.writers.fp32 import export_model
from profiling.errors import RunError
from profiling.images import RESIZE_RULE
from profiling.runtimes.registry import predict


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def classifier():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 16, 1, bias=False), nn.BatchNorm2d(16)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_every_precision_has_the_promised_interface(trained, precision):
    model = onnx.load(trained.files[precision])
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    ends = [onnx.helper.printable_value_info(v) for v in (*model.graph.input, *model.graph.output)]
    assert ends == ["%image[FLOAT, Nx3x9x9]", "%logits[FLOAT, Nx3]"]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata.pop("classes")) == ["rød", "green, pale", "blue"]
    assert metadata == {
        "format": "1",
        "image_size": "9",
        "image_height": "9",
        "image_width": "9",
        "channels": "3",
        "resize": RESIZE_RULE,
        "precision": precision,
    }


def test_the_file_gives_pytorchs_logits(trained):
    np.testing.assert_allclose(
        predict(trained.files["fp32"], trained.images), trained.logits, atol=1e-4
    )


def test_the_same_network_gives_the_same_bytes(trained, tmp_path):
    export_model(trained.model, trained.card, tmp_path / "again.onnx", trained.images[:2])
    assert (tmp_path / "again.onnx").read_bytes() == trained.files["fp32"].read_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["again.onnx"]


def test_an_untrained_network_foretells_the_size_of_each_file(export, write_int8):
    def sizes(model, name):
        path, images = export(model, 2, name=name, normalise=True)
        write_fp16(path, half := path.with_suffix(".fp16"))
        write_int8(path, byte := path.with_suffix(".int8"), images)
        return [file.stat().st_size for file in (path, half, byte)]

    changed = classifier()
    for parameter in changed.parameters():
        nn.init.normal_(parameter)
    assert sizes(classifier(), "untrained.onnx") == sizes(changed, "trained.onnx")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.mean((2, 3)) * (1.01 if torch.jit.is_tracing() else 1), "differs"),
        (lambda x: x.mean((2, 3)) * (1.01e-5 if torch.jit.is_tracing() else 1e-5), "differs"),
        (lambda x: x.mean((2, 3)) * (2 if len(x) > 2 else 1), "at batch 3"),
        (lambda x: x.reshape(len(x), 3, 64).mean(2), "cannot run"),
        (lambda x: (x.mean((2, 3)) - 2).sqrt(), "diverged"),
    ],
    ids=["wrong", "wrong and small", "wrong in a batch", "frozen batch", "nan"],
)
def test_a_mismatch_is_an_error_and_leaves_no_file(export, tmp_path, function, message):
    with pytest.raises(RunError, match=message):
        export(Function(function), 3)
    assert list(tmp_path.iterdir()) == []


def test_large_logits_are_not_a_mismatch(export):
    model = classifier()
    model[-1].weight.data *= 1e7
    assert np.abs(predict(*export(model, 2))).max() > 1e4


def test_peak_activations_match_a_count_by_hand(export, write_int8):
    first, second, head = nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 1), nn.Linear(16, 2)
    chain = nn.Sequential(first, second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    feature_map = 16 * 8 * 8
    path, images = export(chain, 2, normalise=True)
    write_fp16(path, half := path.with_suffix(".fp16"))
    write_int8(path, byte := path.with_suffix(".int8"), images)
    # The peak is the second convolution's input and output. In int8, the pool reads float.
    assert [peak_activation_bytes(file) for file in (path, half, byte)] == [
        feature_map * item_bytes for item_bytes in (4 + 4, 2 + 2, 1 + 4)
    ]

    # A skip connection keeps a third map alive.
    chain[1] = Function(lambda x: x + second(x))
    chain[1].second = second
    assert peak_activation_bytes(export(chain, 2, name="skip.onnx")[0]) == 3 * feature_map * 4
