"""The five stages. Each turns settings and earlier files into its own files."""
