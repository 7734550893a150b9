"""This package describes networks as plain data, with a module or a folder for each family."""
