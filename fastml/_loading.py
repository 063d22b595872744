"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

from fastml._model.estimator import Estimator, MissingLearnerError, find_class
from fastml._model.storage import archive, models
from fastml._numerics.parameters import BOOLEAN


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Open a model that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The file.
    mmap : bool, default=False
        Map the large arrays in place of reading them, so that processes share one copy. The
        file is still checked for damage now. `save` may replace it while it is mapped, but
        nothing may write into it.

    Returns
    -------
    estimator
        The fitted learner or classifier.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, has a newer format, or holds a learner from
        outside fastml whose class has not been imported.
    """
    BOOLEAN.check("mmap", mmap)
    with Path(path).open("rb") as stream:
        try:
            model = models.read(stream, find_class, mmap)
            if not isinstance(model, Estimator):
                raise ValueError("it holds no estimator")
            model._check_loaded()
        except (archive.NewerFormatError, MissingLearnerError) as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy each fail in their own ways
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged or is not a fastml model: {reason}.") from error
    return model
