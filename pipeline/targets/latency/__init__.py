"""Predicts latency from a device's calibration, so that a search can treat it as any other cost."""
