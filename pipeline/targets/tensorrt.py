"""The target for TensorRT, as on a Jetson. Budgets apply to the ONNX file behind the engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exporters.bundle import Extras
from pipeline.config.schema import Precision, TargetSpec
from pipeline.targets.latency.networks import calibration_files, in_fp16
from pipeline.targets.onnx_cpu import OnnxCpu
from profiling.card import ModelCard
from profiling.errors import InputError
from profiling.runtimes.registry import runtime_problem

PRECISIONS: tuple[Precision, ...] = "fp16", "fp32", "int8"
"""Budgets apply to the first of these that the run exports, unless `budget_precision` is set."""


class TensorRt(OnnxCpu):
    runtime = "tensorrt"
    calibrated_file = "fp16"

    def __init__(self, spec: TargetSpec) -> None:
        exported = (name for name in PRECISIONS if name in spec.precision)
        if (chosen := spec.budget_precision or next(exported, None)) not in PRECISIONS:
            raise InputError(f"--runtime tensorrt takes a --precision of {', '.join(PRECISIONS)}.")
        super().__init__(spec.model_copy(update={"budget_precision": chosen}))

    def require_to_work(self) -> None:
        is_timed = self.settings.max_latency and not self.settings.target
        if is_timed and (problem := runtime_problem(self.runtime)):
            raise InputError(
                f"--max-latency needs --target, since TensorRT does not run here. {problem} Run "
                "once with --runtime tensorrt --preset smoke, copy its bundle to the device, and "
                "there run `python3 device.pyz calibrate --out FILE`."
            )

    def finish(
        self, card: ModelCard, path: Path, measured: Mapping[str, Any]
    ) -> tuple[ModelCard, Extras]:
        return card, Extras(networks={**self._for_the_cpu(), self.runtime: self._networks()})

    def _networks(self) -> Mapping[str, bytes]:
        return calibration_files(in_fp16)
