"""This package reads a pretrained backbone from timm, and describes its subnets."""
