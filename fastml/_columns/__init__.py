"""From a table's cells to a matrix: numbers, levels, text, dates and vectors."""
