"""From a request to a solution: the options, the size of each basis, backfitting, and refits."""
