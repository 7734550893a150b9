"""This package has the supernet, decoder and planner for searching cells."""
