"""The views of the encoded columns that the default chooses among, the safest first.

A new candidate is one file that makes a `ViewLearner`, and one line here.
"""

from fastml._predict.auto.views import (
    additive,
    contrastive,
    feature_machine,
    from_pairs,
    screened,
    whitened,
)

CANDIDATES = (
    screened.CANDIDATE,
    feature_machine.CANDIDATE,
    whitened.CANDIDATE,
    additive.CANDIDATE,
    from_pairs.CANDIDATE,
    contrastive.CANDIDATE,
)
