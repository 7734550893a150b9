"""What a run is asked to do: the options, the presets, and the spec that they resolve to."""
