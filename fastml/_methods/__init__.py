"""The named learners, with a file or a folder for each paper."""
