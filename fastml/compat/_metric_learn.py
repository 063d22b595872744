"""The path by which pickles of the first release name these classes."""

from fastml.compat.exceptions import PreprocessorError
from fastml.compat.lmnn import LMNN
from fastml.compat.nca import NCA

__all__ = ["LMNN", "NCA", "PreprocessorError"]
