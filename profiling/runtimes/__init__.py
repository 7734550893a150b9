"""A runner for each runtime, and the table of them."""
