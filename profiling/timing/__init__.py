"""Timing models and blocks, and the files that hold the times."""
