"""From a table's cells to a matrix: numbers, categories, text, dates and vectors."""

TYPES = ("number", "level", "text", "date", "ignore")  # that a user may give to a column
ORDERS = ("dmy", "mdy", "ymd")
