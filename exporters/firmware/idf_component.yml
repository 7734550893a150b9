description: An image classifier
dependencies:
  espressif/esp-tflite-micro: "^1.4.0"
