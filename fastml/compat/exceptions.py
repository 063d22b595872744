"""metric-learn's exceptions."""

from numpy.linalg import LinAlgError


class PreprocessorError(Exception):
    """The preprocessor failed on some identifiers."""


class NonPSDError(LinAlgError):
    """A matrix that should be a metric has a negative eigenvalue."""
