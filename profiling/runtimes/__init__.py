"""This package has a runner for each runtime, and the table that lists them."""
