"""Any frame or source as typed columns, in chunks, with its missing rows left out."""
