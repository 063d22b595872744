"""Learners that map a row's similarities to some anchors."""
