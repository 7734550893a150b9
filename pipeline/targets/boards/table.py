"""List the boards that `--board` accepts."""

from pipeline.targets.boards import cortex, espressif
from pipeline.targets.boards.board import Board, Resident, no_scratch

_RESIDENT = Resident(166, 96, 1000)
"""These figures assume 32-bit pointers, and include a few hundred spare bytes."""
_WITH_SUMS = _RESIDENT._replace(dense_output=4)
_DSP = "__ARM_FEATURE_DSP"

BOARDS = {
    "esp32": Board(no_scratch, _RESIDENT, "CONFIG_IDF_TARGET_ESP32"),
    "esp32-s3": Board(espressif.s3_scratch, _RESIDENT, "CONFIG_IDF_TARGET_ESP32S3"),
    "esp32-p4": Board(espressif.p4_scratch, _RESIDENT, "CONFIG_IDF_TARGET_ESP32P4"),
    "cortex-m4": Board(cortex.dsp_scratch, _RESIDENT, _DSP, cortex.DSP, 100),
    "cortex-m7": Board(cortex.dsp_scratch, _RESIDENT, _DSP, cortex.DSP, 480),
    "cortex-m55": Board(cortex.helium_scratch, _WITH_SUMS, "__ARM_FEATURE_MVE", cortex.HELIUM, 400),
}
"""If the preprocessor conditions of two boards are both true, the later board wins."""
