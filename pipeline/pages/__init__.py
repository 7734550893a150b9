"""What the report, the audit and `evaluate` build their pages and sheets from."""
