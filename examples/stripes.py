"""The case that FB-LMNN exists for: rows whose nearest classmates lie across another class.

No metric can pull such a target in past the stripe between. LMNN tries; FB-LMNN gives it
almost no weight, and finds that only height matters. Writes stripes.png.
"""

import numpy as np
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from sklearn.model_selection import StratifiedKFold, cross_val_score

import fastml
from fastml import plot

rng = np.random.default_rng(0)
height = np.repeat(np.arange(10), 20)
X, y = np.column_stack([rng.uniform(0, 40, 200), rng.normal(height, 0.05)]), height % 2

figure, axes = pyplot.subplots(2, 1, figsize=(9, 5.6), layout="constrained")
papers = {"standardize": False, "early_stopping": False}
learners = fastml.LMNN(5, n_passes=5, **papers), fastml.FBLMNN(**papers)
for ax, learner in zip(axes, learners, strict=True):
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    accuracy = cross_val_score(fastml.MetricKNNClassifier(learner, 5), X, y, cv=folds).mean()
    learner.fit(X, y)
    edges = np.stack([np.repeat(X, 5, axis=0), X[learner.targets_.ravel()]], axis=1)
    strength = np.minimum(learner.target_weights_.ravel(), 1)
    ax.add_collection(LineCollection(edges, colors="grey", alpha=0.25 * strength, zorder=0))
    plot.equidistance(learner, X, y, points=[[10, 4.5], [30, 4.5]], ax=ax)
    ax.set_title(f"{type(learner).__name__}: {accuracy:.0%} correct. Grey lines join targets.")
figure.savefig("stripes.png", dpi=100)
