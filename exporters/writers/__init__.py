"""Each module here writes one format of model file."""
