"""The `pipeline` command, and what it prints."""

from pipeline.cli.app import main

__all__ = ["main"]
