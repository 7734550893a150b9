"""A frozen teacher: its features for each photo, and the head that is fitted on them."""
