"""This package defines networks of repeated cells: the `darts` and `edge` spaces and genotypes."""
