"""The stages of a run. Each turns settings and earlier files into its own files."""
