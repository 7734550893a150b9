"""The report: ranking, plots and pages."""
