"""Labelled images: sources, decoding, splits and batches."""
