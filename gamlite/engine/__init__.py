"""Penalised likelihood on columns and penalties, with no knowledge of terms, families or links."""
