"""A tiny model that shows whether a runtime works: its logits are an image's mean times WEIGHTS."""

import base64

WEIGHTS = (1.0, -2.0)
IMAGE_SIZE = 8
SOURCE = """
<ir_version: 8, opset_import: ["" : 17]>
probe (float[N, 1, 8, 8] image) => (float[N, 2] logits) <float[2, 1, 1, 1] weight = {1, -2}> {
    maps = Conv(image, weight)
    means = GlobalAveragePool(maps)
    logits = Flatten(means)
}
"""
# onnx.parser.parse_model(SOURCE), serialised ahead of time because a device has no onnx package.
ONNX_BYTES = base64.b64decode(
    "CAg6wQEKHQoFaW1hZ2UKBndlaWdodBIEbWFwcyIEQ29udjoACiIKBG1hcHMSBW1lYW5zIhFHbG9iYWxBdmVyYWdl"
    "UG9vbDoAChoKBW1lYW5zEgZsb2dpdHMiB0ZsYXR0ZW46ABIFcHJvYmUqHAgCCAEIAQgBEAEiCAAAgD8AAADAQgZ3"
    "ZWlnaHRaIAoFaW1hZ2USFwoVCAESEQoDEgFOCgIIAQoCCAgKAggIYhkKBmxvZ2l0cxIPCg0IARIJCgMSAU4KAggC"
    "QgQKABAR"
)
