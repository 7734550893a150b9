"""This quantiser makes every 8-bit file.

It finds activation ranges and derives scales from them.
"""
