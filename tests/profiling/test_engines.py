import json

import onnx
import pytest

from profiling.child import in_child
from profiling.errors import RunError
from profiling.runtimes import probe_model, tensorrt_runner
from profiling.runtimes.cuda_driver import gpu_problem
from profiling.runtimes.engines import (
    _build,
    build_engine,
    builder_problem,
    check_against_onnxruntime,
    ensure_engine,
    record_beside,
)
from profiling.runtimes.onnxruntime_runner import OnnxRuntimeRunner

needs_tensorrt = pytest.mark.skipif(bool(builder_problem()), reason=str(builder_problem()))


def changed_probe(old, new):
    return onnx.parser.parse_model(probe_model.SOURCE.replace(old, new)).SerializeToString()


@needs_tensorrt
def test_an_engine_is_rebuilt_only_when_stale(model):
    assert builder_problem() is None
    engine = ensure_engine(model)
    record = record_beside(engine)

    def rebuilt():
        before = engine.stat().st_ino
        return ensure_engine(model).stat().st_ino != before

    assert engine == model.with_name("model.engine")
    assert not rebuilt()
    model.write_bytes(changed_probe("-2", "-3"))
    assert rebuilt()
    record.write_text(json.dumps({**json.loads(record.read_text()), "gpu": "another GPU"}))
    assert rebuilt()
    engine.write_bytes(engine.read_bytes()[:100])
    assert rebuilt()


@needs_tensorrt
def test_a_rejected_model_gives_the_parsers_reason_and_no_engine(model):
    model.write_bytes(changed_probe("Flatten", "NoSuchOperation"))
    with pytest.raises(RunError, match=r"(?s)TensorRT rejects model\.onnx: .*NoSuchOperation"):
        build_engine(model, model.with_suffix(".engine"))
    assert list(model.parent.iterdir()) == [model]


def test_the_check_of_an_engine_notices_other_weights(model):
    check_against_onnxruntime(OnnxRuntimeRunner(model), model)
    with pytest.raises(RunError, match=r"differs from ONNX Runtime by 10\.0%"):
        check_against_onnxruntime(OnnxRuntimeRunner(changed_probe("-2", "-2.2")), model)


@pytest.mark.skipif(
    tensorrt_runner.library_name() != "tensorrt_rtx", reason="needs TensorRT for RTX"
)
def test_tensorrt_for_rtx_builds_for_a_t4_and_says_why_not_for_an_h100(model):
    engine = model.with_suffix(".engine")
    with pytest.raises(RunError, match=r"compute capability 9\.0"):
        in_child(_build, str(model), str(engine), (9, 0))
    if gpu_problem():  # Any other GPU could not check it.
        in_child(_build, str(model), str(engine), (7, 5))
        assert engine.stat().st_size > 1000
