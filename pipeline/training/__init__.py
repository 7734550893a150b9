"""Training: recipes, baselines, the loop and the accelerated step."""
