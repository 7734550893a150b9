"""The quantiser behind every 8-bit file: activation ranges, scales, and a simulation."""
