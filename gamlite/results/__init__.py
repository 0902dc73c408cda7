"""What a fit tells: frozen records and tables. Text and pictures only render them."""
