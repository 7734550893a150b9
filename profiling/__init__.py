"""Reading images, running models and timing them. Internal; never imports torch."""

import os

# ONNX Runtime reads this when it is first imported, and sends telemetry unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
