"""Predicting latency from a device's calibration, so that it is a cost like any other."""
