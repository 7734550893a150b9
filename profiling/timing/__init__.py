"""This package times models, and reads and writes the files that hold the timings."""
