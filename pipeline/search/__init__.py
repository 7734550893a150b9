"""The search: supernet, size constraint, planner and decoder."""
