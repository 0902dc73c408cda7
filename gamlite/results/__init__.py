"""What a fit is: its solution, its predictor and its statistics."""
