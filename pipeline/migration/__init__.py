"""Converting what an earlier release stored. No other code knows about earlier formats."""
