"""From a table's cells to a matrix: numbers, levels, text, dates and vectors."""

TYPES = ("number", "level", "text", "date", "ignore")  # that a user may give to a column
