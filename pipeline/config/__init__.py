"""What a run is asked to do: the schema, the presets, and amounts as people type them."""
