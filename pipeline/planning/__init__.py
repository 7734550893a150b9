"""This package finds a spec's target and search space, and measures networks before they train."""
