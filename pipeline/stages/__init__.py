"""The five stages. Each reads the spec and the files of earlier stages, and writes its own."""
