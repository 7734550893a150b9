"""Tables of images and their labels: their formats, their columns, and the files meant."""
