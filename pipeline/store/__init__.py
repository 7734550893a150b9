"""What a run stores: its folder, its tasks and their inputs, and older formats."""
