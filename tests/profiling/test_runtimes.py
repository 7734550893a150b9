import os
import signal

import numpy as np
import onnx
import pytest

from profiling.child import in_child
from profiling.errors import InputError, RunError
from profiling.runtimes import probe_model, registry
from profiling.runtimes.cuda_driver import gpu_problem
from profiling.runtimes.onnxruntime_runner import open_session
from profiling.runtimes.registry import predict, probe

without_gpu = pytest.mark.skipif(gpu_problem() is None, reason="needs a machine with no GPU")


def test_the_probe_model_is_its_source():
    assert onnx.load_from_string(probe_model.ONNX_BYTES) == onnx.parser.parse_model(
        probe_model.SOURCE
    )


@pytest.mark.parametrize("count", [0, 1, 70])
def test_predict_scores_a_mapped_file_in_order(model, tmp_path, count):
    images = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 1), np.uint8)
    np.save(tmp_path / "images.npy", images)
    logits = predict(model, np.load(tmp_path / "images.npy", mmap_mode="r")[:count])
    assert (logits.dtype, logits.shape) == (np.float32, (count, 2))
    np.testing.assert_allclose(
        logits, np.outer(images.mean((1, 2, 3)) / 255, [1, -2])[:count], rtol=1e-5
    )


def test_predict_names_what_is_wrong(model):
    images = np.zeros((1, 8, 8, 1), np.uint8)
    with pytest.raises(InputError, match="8 x 8 x 1, and got float32"):
        predict(model, images.astype(np.float32))
    with pytest.raises(InputError, match="Choose from onnxruntime-cpu"):
        predict(model, images, "openvino")
    model.write_bytes(b"half a file")
    with pytest.raises(RunError, match=r"cannot load model\.onnx"):
        predict(model, images)


@without_gpu
def test_only_the_cpu_works_without_a_gpu():
    problems = probe()
    assert [problems.pop(name) for name in ("onnxruntime-cpu", "litert", "litert-reference")] == [
        None
    ] * 3
    assert list(problems) == ["onnxruntime-cuda", "tensorrt", "tensorrt-cuda-graph"]
    assert all("NVIDIA GPU" in problem for problem in problems.values())


@without_gpu
def test_a_cuda_session_that_fell_back_to_the_cpu_is_refused():
    with pytest.raises(RunError, match="CUDA"):
        open_session(probe_model.ONNX_BYTES, cuda=True)


def test_the_probe_checks_the_answer(monkeypatch):
    monkeypatch.setattr(probe_model, "WEIGHTS", (1.0, 2.0))
    assert "wrong answer" in registry.runtime_problem.__wrapped__("onnxruntime-cpu")


@pytest.mark.cuda
def test_cuda_works():
    assert probe()["onnxruntime-cuda"] is None


@pytest.mark.tensorrt_gpu
def test_tensorrt_works():
    assert (probe()["tensorrt"], probe()["tensorrt-cuda-graph"]) == (None, None)


def test_a_child_returns_its_result_or_the_cause_of_its_end():
    assert in_child(os.getppid) == os.getpid()
    with pytest.raises(RunError, match="ValueError"):
        in_child(int, "one")
    with pytest.raises(RunError, match=f"signal {signal.SIGTERM:d}"):
        in_child(signal.raise_signal, signal.SIGTERM)
