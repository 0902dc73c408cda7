"""A file for each kind of term: learn its state, evaluate it, give its penalties."""
