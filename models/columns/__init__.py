"""The columns of a table: their types, and how their cells are read. It imports no torch."""
