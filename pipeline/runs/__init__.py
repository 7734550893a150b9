"""Making and opening a run: its spec, its data, and the run that it continues from."""
