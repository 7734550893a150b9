from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from exporters.operations import read_network
from exporters.quantisation.quantiser import activation_ranges
from pipeline.targets.eight_bit import NO_REMEDY
from profiling.runtimes.onnxruntime_runner import OnnxRuntimeRunner
from profiling.runtimes.registry import logits_of, predict
from profiling.runtimes.runner import model_input, relative_error


def accuracy(path, images, labels):
    return np.mean(predict(path, images).argmax(1) == labels)


@pytest.mark.parametrize(
    ("precision", "error", "size"), [("fp16", 0.005, 0.6), ("int8", 0.06, 0.5)]
)
def test_a_lower_precision_is_smaller_and_close(trained, precision, error, size):
    path = trained.files[precision]
    assert 0 < relative_error(predict(path, trained.images), trained.logits) < error
    assert accuracy(path, trained.images, trained.labels) > 0.95
    weights = [
        sum(len(t.raw_data) for t in onnx.load(file).graph.initializer if len(t.dims) > 1)
        for file in (path, trained.files["fp32"])
    ]
    assert weights[0] < size * weights[1]
    assert path.stat().st_size < trained.files["fp32"].stat().st_size


def test_no_remedy_is_used_when_none_is_needed(trained):
    assert trained.int8["remedy"] == NO_REMEDY
    assert trained.int8["points_lost"] <= 1


def test_int8_equals_onnx_runtimes_own_quantiser(trained, tmp_path):
    from onnxruntime import quantization

    feeds = iter([{"image": model_input(trained.images)}])
    source = onnx.load(trained.files["fp32"])
    for number, node in enumerate(source.graph.node):
        node.name = f"node {number}"
    onnx.save(source, tmp_path / "named.onnx")
    quantization.quantize_static(
        tmp_path / "named.onnx",
        tmp_path / "theirs.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv", "Gemm"],
        per_channel=True,
        reduce_range=True,
        extra_options={"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False},
    )
    ours = onnx.load(trained.files["int8"])

    def int8_weights(model):
        stored = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        makers = {node.output[0]: node for node in model.graph.node}
        for node in model.graph.node:
            if node.op_type in ("Conv", "Gemm"):
                yield [stored[name] for name in makers[node.input[1]].input]

    pairs = list(
        zip(int8_weights(ours), int8_weights(onnx.load(tmp_path / "theirs.onnx")), strict=True)
    )
    assert len(pairs) == 4
    # The first layer has the normalisation folded in, and the classifier has one scale in all.
    for mine, theirs in pairs[1:3]:
        for part, expected in zip(mine, theirs, strict=True):
            np.testing.assert_allclose(part, expected, rtol=1e-5)


def test_int8_is_quantised_at_the_inputs_of_weighted_layers_alone(trained):
    nodes = onnx.load(trained.files["int8"]).graph.node
    restored = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    readers = [node for node in nodes if restored.intersection(node.input)]
    assert [node.op_type for node in readers] == ["Conv", "Conv", "Conv", "Gemm"]
    assert all(restored.issuperset(node.input[:2]) for node in readers)


def test_fast_int8_kernels_agree_with_exact_arithmetic(trained):
    exact = logits_of(OnnxRuntimeRunner(trained.files["int8"], optimize=False), trained.images)
    assert np.median(np.abs(predict(trained.files["int8"], trained.images) - exact)) < 1e-4


def test_a_range_is_the_mean_of_its_batches_extremes(trained):
    network = read_network(trained.files["fp32"])
    ranges = activation_ranges(network, trained.images[:48])
    with torch.no_grad():
        pixels = trained.model.normalise(torch.tensor(model_input(trained.images[:48])))
        after_relu, logits = trained.model.body[:3](pixels), trained.model.body(pixels)
    expected = 0, float(after_relu.view(3, -1).amax(1).mean())
    assert ranges[network.operations[1].output] == pytest.approx(expected, rel=1e-4)
    assert ranges[network.output] == pytest.approx(tuple(map(float, logits.aminmax())), rel=1e-4)


def test_a_channel_with_decayed_weights_keeps_its_bias(export, write_int8):
    model = nn.Sequential(
        nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)
    )
    model[0].weight.data[0], model[0].bias.data[0], model[3].weight.data = 1e-20, 0.5, torch.eye(2)
    nn.init.zeros_(model[3].bias)
    path, images = export(model, 2, normalise=True)
    write_int8(path, out := path.with_suffix(".int8"), images)
    np.testing.assert_allclose(predict(out, images)[:, 0], 0.5, atol=0.01)


@pytest.fixture
def fragile(export, tmp_path, write_int8):
    """Tells dark images from bright, beside an unused channel that drowns the answer in int8."""
    first, second, third = (
        nn.Conv2d(*sizes, bias=False) for sizes in [(1, 2, 1), (2, 1, 32), (1, 1, 1)]
    )
    head = nn.Linear(1, 2)
    first.weight.data[0], first.weight.data[1] = 1, 10_000
    second.weight.data[:, 0], second.weight.data[:, 1] = 1 / 1024, 0
    nn.init.dirac_(third.weight)
    head.weight.data, head.bias.data = torch.tensor([[0.0], [1.0]]), torch.tensor([0.0, -0.2])
    source, _ = export(
        nn.Sequential(first, second, third, nn.Flatten(), head),
        2,
        size=32,
        channels=1,
        normalise=True,
    )
    labels = np.repeat([0, 1], 20)
    images = np.full((40, 32, 32, 1), 80, np.uint8)
    images[labels == 1] = 180

    def write(**options):
        path = tmp_path / "int8.onnx"
        result = write_int8(source, path, images, labels, **options)
        return result, accuracy(path, images, labels), path.stat().st_size

    return write


def test_layers_that_int8_breaks_are_kept_in_float(fragile):
    result, score, _ = fragile()
    assert (result, score) == ({"remedy": "1 of 4 layers kept in float", "points_lost": 0}, 1)


def test_a_remedy_that_outgrows_the_budget_is_not_taken(fragile):
    budget = fragile(max_bytes=0)[2]
    result, _, size = fragile(max_bytes=budget)
    assert (size <= budget, "in float" in result["remedy"]) == (True, False)
