"""What a run stores: its folder, its record, and its cached work."""
