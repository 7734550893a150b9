import pytest

from profiling.runtimes import probe_model


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(probe_model.ONNX_BYTES)
    return path
