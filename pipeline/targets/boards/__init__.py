"""This package models each board's kernels. To add a board, add a line to `table.BOARDS`."""
