"""Local regression on arrays: what `loess` and `lo` share."""
