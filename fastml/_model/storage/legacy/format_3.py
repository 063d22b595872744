"""Fields that some files of format 3 have, and that nothing reads."""

# By tag. "known" held the training rows' cross-fitted values.
UNREAD_FIELDS = {"reader": "known", "literal reader": "known"}
