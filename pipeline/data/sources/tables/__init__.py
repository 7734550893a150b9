"""Reading tables of images and labels: their formats, their columns, and the files they name."""
