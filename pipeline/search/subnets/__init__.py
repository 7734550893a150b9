"""This package has the widths, supernet and decoder for searching within a pretrained backbone."""
