"""Reading images, running models and timing them. Internal; never imports torch."""
