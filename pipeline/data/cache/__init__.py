"""Decoding images once, into memory-mapped arrays."""
