"""A run: how it is made and opened, what it stores, and its five stages."""
