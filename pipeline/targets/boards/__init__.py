"""Microcontrollers, by what their own kernels take. A new one is a line in `table.BOARDS`."""
