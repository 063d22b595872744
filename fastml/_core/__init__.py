"""The compiled loops. They check shapes and types; their callers check values and indices."""
