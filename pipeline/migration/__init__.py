"""Converts what earlier releases stored into today's forms. No other code knows the old formats."""
