"""The dataset and its splits, and what is wrong with its images."""
