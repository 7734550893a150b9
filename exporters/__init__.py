"""This internal package writes model files in each precision, and the bundle for the device."""
