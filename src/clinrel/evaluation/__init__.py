"""Model scoring, confidence intervals, error analysis and the report page."""
