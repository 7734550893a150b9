"""A writer for each form of model file."""
