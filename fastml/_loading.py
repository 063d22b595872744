"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

from fastml._engine.local import ClassGaussians, RowSpan
from fastml._engine.scaling import Scaler
from fastml._engine.similarity import SimilarityMap
from fastml._learners.classifier import MetricKNNClassifier
from fastml._learners.estimator import Estimator
from fastml._learners.glml import GLML
from fastml._learners.lmnn import FBLMNN, LMNN
from fastml._learners.mixture import FisherMixture
from fastml._learners.nca import NCA
from fastml._learners.plml import PLML
from fastml._learners.proximity import KML, SBMML
from fastml._learners.selection import SBFIMLCV
from fastml._learners.simplex import SBFIML, Chi2LMNN
from fastml._storage import archive, models

_CLASSES = {
    saved.__name__: saved
    for saved in (
        *(SBFIML, SBFIMLCV, Chi2LMNN, SBMML, KML, LMNN, FBLMNN, NCA, GLML, PLML),
        *(MetricKNNClassifier, FisherMixture),
        *(Scaler, SimilarityMap, RowSpan, ClassGaussians),
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    estimator
        The fitted learner or classifier.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or has a newer format.
    """
    with Path(path).open("rb") as stream:
        try:
            model = models.decode(*archive.read(stream), _CLASSES)
            if not isinstance(model, Estimator):
                raise ValueError("it holds no estimator")
            model._check_loaded()
        except archive.NewerFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy each fail in their own ways
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged or is not a fastml model: {reason}.") from error
    return model
