"""Build TensorRT engines, and detect when one is stale.

The ONNX file sets the precision, and the network is strongly typed. So the same code serves
TensorRT 10, TensorRT 11 (which has no precision flags) and TensorRT for RTX.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from profiling.child import in_child
from profiling.errors import RunError
from profiling.files import replacing, sha256, write_json
from profiling.runtimes import tensorrt_runner
from profiling.runtimes.cuda_driver import compute_capability, gpu_name, gpu_problem
from profiling.runtimes.onnxruntime_runner import OnnxRuntimeRunner
from profiling.runtimes.runner import MAX_BATCH, Runner, noise, relative_error
from profiling.runtimes.tensorrt_runner import TensorRTRunner, require

FORMAT = 1
# Each tolerance is a share of the largest logit. They allow for TF32, for sums in fp16, and for
# int8 values that round the other way. A wrongly built engine is off by about the logits' full
# size.
_TOLERANCES = {"fp32": 0.02, "fp16": 0.05, "int8": 0.2}


def engine_beside(onnx_path: Path) -> Path:
    return onnx_path.with_suffix(".engine")


def record_beside(engine_path: Path) -> Path:
    """Return the path of the file that records the engine's model, GPU and TensorRT version."""
    return engine_path.with_name(engine_path.name + ".json")


def builder_problem() -> str | None:
    """Return the reason why no engine can be built here, or None if one can."""
    builder = _builder()
    return builder if isinstance(builder, str) else None


def build_engine(onnx_path: Path, engine_path: Path) -> dict[str, Any]:
    """Build an engine in a child process. Return the builder's `library`, `version` and `gpu`.

    `gpu` is None on a machine without a GPU.
    """
    with replacing(engine_path) as scratch:
        builder, checked = in_child(_build, str(onnx_path), str(scratch), compute_capability())
    record = {**_identity(onnx_path, engine_path, builder), "checked": checked}
    write_json(record_beside(engine_path), record)
    return builder


def ensure_engine(onnx_path: Path) -> Path:
    """Return the engine beside an ONNX file, and build it first if it is missing or stale."""
    if problem := builder_problem():
        raise RunError(problem)
    if not has_fresh_engine(onnx_path):
        build_engine(onnx_path, engine_beside(onnx_path))
    return engine_beside(onnx_path)


def has_fresh_engine(onnx_path: Path) -> bool:
    builder, engine_path = _builder(), engine_beside(onnx_path)
    try:
        record = dict(json.loads(record_beside(engine_path).read_bytes()))
        return (
            isinstance(builder, dict)
            and _identity(onnx_path, engine_path, builder).items() <= record.items()
        )
    except (OSError, ValueError, TypeError):
        return False


def check_against_onnxruntime(runner: Runner, onnx_path: Path) -> None:
    # Without optimisation, ONNX Runtime computes int8 exactly. Its fast kernels saturate on some
    # CPUs.
    reference = OnnxRuntimeRunner(onnx_path, optimize=False)
    tolerance = _TOLERANCES[reference.metadata.get("precision", "fp32")]
    for batch_size in (1, 3):
        batch = noise(batch_size, reference.image_shape)
        error = relative_error(runner.run(batch), reference.run(batch))
        if error > tolerance:
            raise RunError(
                f"The engine of {onnx_path.name} differs from ONNX Runtime by {error:.1%} of the "
                f"largest logit at batch {batch_size} (allowed: {tolerance:.0%}). "
                "Use another precision, or another version of TensorRT."
            )


def _identity(onnx_path: Path, engine_path: Path, builder: dict[str, Any]) -> dict[str, Any]:
    hashes = {"onnx_sha256": sha256(onnx_path), "engine_sha256": sha256(engine_path)}
    return {"format": FORMAT, **builder, **hashes}


@cache
def _builder() -> dict[str, Any] | str:
    """Return the builder's description, or the reason why there is no builder."""
    name = tensorrt_runner.library_name()
    if name is None:
        return f"TensorRT is not installed. {tensorrt_runner.HOW_TO_INSTALL}"
    if name == "tensorrt" and (problem := gpu_problem()):
        return f"TensorRT builds engines only on a GPU. {problem}"
    try:
        return in_child(_try_builder)
    except RunError as error:
        return str(error)


def _try_builder() -> dict[str, Any]:
    _capability_to_build(compute_capability())
    _open_builder()
    return _describe_builder()


def _capability_to_build(capability: tuple[int, int] | None) -> Any:
    """Return the compute capability that TensorRT for RTX should build for, if one must be named.

    By default, TensorRT for RTX does not build for Turing GPUs such as the T4.
    """
    kinds = getattr(tensorrt_runner.library(), "ComputeCapability", None)
    if kinds is None or capability is None:
        return None
    if not hasattr(kinds, name := "SM{}{}".format(*capability)):
        raise RunError(
            "TensorRT for RTX does not support a GPU of compute capability {}.{}. ".format(
                *capability
            )
            + f"The full TensorRT may support it. {tensorrt_runner.HOW_TO_INSTALL}"
        )
    return getattr(kinds, name)


def _describe_builder() -> dict[str, Any]:
    tensorrt = tensorrt_runner.library()
    return {"library": tensorrt.__name__, "version": tensorrt.__version__, "gpu": gpu_name()}


def _open_builder() -> Any:
    try:
        builder = tensorrt_runner.library().Builder(tensorrt_runner.logger())
    except TypeError:  # The bindings raise TypeError when CUDA cannot start.
        builder = None
    return require(builder, "start its builder")


def _build(
    onnx_file: str, engine_file: str, capability: tuple[int, int] | None
) -> tuple[dict[str, Any], bool]:
    """Write the engine. Return the builder's description, and whether the engine was checked."""
    onnx_path, engine_path = Path(onnx_file), Path(engine_file)
    tensorrt, builder = tensorrt_runner.library(), _open_builder()
    network = builder.create_network(
        1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = tensorrt.OnnxParser(network, tensorrt_runner.logger())
    if not parser.parse(onnx_path.read_bytes()):
        reasons = " ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise RunError(f"TensorRT rejects {onnx_path.name}: {reasons}")

    image = network.get_input(0)
    shape = tuple(image.shape)[1:]
    profile = builder.create_optimization_profile()
    # Tune for batch 1, at which latency is measured. Larger batches are only for scoring.
    profile.set_shape(image.name, (1, *shape), (1, *shape), (MAX_BATCH, *shape))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if (chosen := _capability_to_build(capability)) is not None:
        config.num_compute_capabilities = 1
        require(config.set_compute_capability(chosen, 0), "build for this GPU")
    if hasattr(tensorrt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):
        # TensorRT for RTX may otherwise allocate as it runs, which a CUDA graph cannot capture.
        config.set_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    engine = require(builder.build_serialized_network(network, config), f"build {onnx_path.name}")
    engine_path.write_bytes(bytes(engine))

    description = _describe_builder()
    checked = description["gpu"] is not None and find_spec("onnxruntime") is not None
    if checked:
        check_against_onnxruntime(TensorRTRunner(engine_path), onnx_path)
    return description, checked
