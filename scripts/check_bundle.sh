#!/usr/bin/env bash
# Check a copy of a bundle away from the project, in throwaway environments:
#   1. device.pyz predicts and benchmarks on Python 3.10 with NumPy, Pillow and ONNX Runtime 1.16;
#   2. its answers equal the pipeline's, for every precision;
#   3. the fp32 file gives the same answers in OpenCV's DNN module;
#   4. the README's Python example runs, and its C++ example compiles and runs;
#   5. on Arm, under qemu-user with the aarch64 wheels, every file gives the same answers.
#
# Usage: scripts/check_bundle.sh BUNDLE IMAGE...
#   DEVICE_PYTHON    the device's Python (default: python3.10)
#   PIPELINE_PYTHON  a Python that has this project (default: .venv/bin/python)
#   ONNXRUNTIME      an ONNX Runtime release's folder (default: conda-forge's, by micromamba)
# The C++ example also needs g++ and Debian's libopencv-imgcodecs-dev. Arm needs micromamba and
# Debian's qemu-user.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "Usage: $0 BUNDLE IMAGE..." >&2
  exit 2
fi
project=$(cd "$(dirname "$0")/.." && pwd)
pipeline_python=$(command -v "${PIPELINE_PYTHON:-$project/.venv/bin/python}" | xargs -d '\n' realpath -s)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export ORT_DISABLE_TELEMETRY=1

cp -R "$1" "$work/bundle"
shift
mapfile -d '' images < <(realpath -z -- "$@")
"${DEVICE_PYTHON:-python3.10}" -m venv "$work/device"
cd "$work/bundle"
python=$work/device/bin/python
install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }
readme_block() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/p" README.md | grep -v '^```'; }
same() {
  diff "$2" "$3" || { echo "FAILED: $1" >&2; exit 1; }
  echo "ok: $1 ($(wc -l < "$2") images)"
}

# ONNX Runtime 1.16 was built for NumPy 1.
install 'numpy<2' pillow 'onnxruntime==1.16.*'
"$python" -c 'import sys, onnxruntime as o; print("Python", sys.version.split()[0], "ONNX Runtime", o.__version__)'
for model in model*.onnx $(compgen -G "model*.tflite"); do
  "$pipeline_python" - "$model" "${images[@]}" > "$work/$model.expected" <<'PYTHON'
import sys
from pathlib import Path

import numpy as np

from profiling.card import read_card
from profiling.classifier import pixels_for
from profiling.runtimes.registry import predict, usual_runtime

card = read_card(Path("model.json"))
images = np.stack([pixels_for(card, name) for name in sys.argv[2:]])
model = Path(sys.argv[1])
for index in predict(model, images, usual_runtime(model, card.runtime)).argmax(1):
    print(card.classes[index])
PYTHON
  [[ $model == *.onnx ]] || continue
  "$python" device.pyz predict --model "$model" "${images[@]}" | cut -f 2 > "$work/actual"
  same "device.pyz predict, $model" "$work/actual" "$work/$model.expected"
done
"$python" device.pyz benchmark --seconds 0.5 --out "$work/measurements.json"
"$pipeline_python" -c 'import sys, pathlib, profiling.timing.measurements as m; m.read_measurements(pathlib.Path(sys.argv[1]))' \
  "$work/measurements.json"
echo "ok: device.pyz benchmark"

# The examples start a process for each image, so they take the first twenty.
example_model=$(readme_block python | grep -o 'model[.a-z0-9]*\.onnx')
head -n 20 "$work/$example_model.expected" > "$work/expected"
readme_block python > classify.py
for image in "${images[@]:0:20}"; do "$python" classify.py "$image"; done > "$work/actual"
same "the README's Python example" "$work/actual" "$work/expected"

if [ -f model.onnx ]; then
  install 'numpy<2' 'opencv-python-headless==4.10.*'
  "$python" - "${images[@]}" > "$work/actual" <<'PYTHON'
import sys
from pathlib import Path

import cv2

sys.path.insert(0, "device.pyz")
from profiling.card import read_card
from profiling.classifier import pixels_for
from profiling.runtimes.runner import model_input

card = read_card(Path("model.json"))
network = cv2.dnn.readNetFromONNX("model.onnx")
for name in sys.argv[1:]:
    network.setInput(model_input(pixels_for(card, name)[None]))
    print(card.classes[network.forward().argmax()])
PYTHON
  same "OpenCV 4.10 DNN" "$work/actual" "$work/model.onnx.expected"
else
  echo "skipped: OpenCV DNN, as the bundle has no fp32 file"
fi

if [ -z "${ONNXRUNTIME:-}" ]; then
  export ONNXRUNTIME=$work/onnxruntime
  micromamba create --quiet --yes --prefix "$ONNXRUNTIME" -c conda-forge 'onnxruntime-cpp=*=*cpu'
  export CPLUS_INCLUDE_PATH=$ONNXRUNTIME/include/onnxruntime/core/session
fi
readme_block cpp > classify.cpp
readme_block sh | sed -n '/^g++/,$p' | bash -e
for image in "${images[@]:0:20}"; do ./classify "$image"; done |
  "$python" -c 'import json, sys
classes = json.load(open("model.json"))["classes"]
for line in sys.stdin: print(classes[int(line)])' > "$work/actual"
same "the README's C++ example" "$work/actual" "$work/expected"

arm=$work/arm
CONDA_OVERRIDE_GLIBC=2.34 micromamba create --quiet --yes --prefix "$arm" --platform linux-aarch64 \
  -c conda-forge python=3.12 sysroot_linux-aarch64=2.34 libstdcxx
install --target "$arm/lib/python3.12/site-packages" --only-binary :all: --python-version 3.12 \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
  numpy pillow onnxruntime ai-edge-litert
# The runtimes read the processor's description, and stop at an x86 one.
sysroot=$arm/aarch64-conda-linux-gnu/sysroot
mkdir -p "$sysroot/proc"
for ((core = 0; core < $(nproc --all); core++)); do
  printf '%s\t: %s\n' processor $core Features 'fp asimd evtstrm crc32 cpuid' 'CPU implementer' 0x41 \
    'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd08 'CPU revision' 3
  echo
done > "$sysroot/proc/cpuinfo"
for model in model*.onnx $(compgen -G "model*.tflite"); do
  qemu-aarch64 -cpu cortex-a72 -L "$sysroot" -E LD_LIBRARY_PATH="$arm/lib" "$arm/bin/python3.12" \
    device.pyz predict --model "$model" "${images[@]}" | cut -f 2 > "$work/actual"
  same "Arm under emulation, $model" "$work/actual" "$work/$model.expected"
done
