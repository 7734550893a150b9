"""This package has Algorithm 1, and a folder for each kind of search space."""
