"""This internal package reads images, runs models and times them. It never imports torch."""

import os

# ONNX Runtime reads this variable when it is first imported, and sends telemetry if it is unset.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
