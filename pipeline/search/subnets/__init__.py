"""The search within a pretrained network: its widths, supernet and decoder."""
