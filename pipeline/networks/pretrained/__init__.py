"""Subnets of a pretrained network, and reading one from timm."""
