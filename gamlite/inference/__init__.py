"""What follows a fit: predictions, effects, tests and diagnostics."""
