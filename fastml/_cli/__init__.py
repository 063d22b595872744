"""The command line, and the readers of files."""
