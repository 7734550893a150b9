"""Changing images: for training, as outliers, and to test a finished model."""
