"""Handwritten digits before and after SBFIML, on rows that the fit never saw.

Writes learned_space.png.
"""

from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastml
from fastml import plot

X, y = load_digits(return_X_y=True)
chosen = (y == 1) | (y == 3) | (y >= 8)  # four digits that are easily confused
X_train, X_test, y_train, y_test = train_test_split(
    X[chosen], y[chosen], test_size=0.4, random_state=0
)
learner = fastml.SBFIML(random_state=0).fit(X_train, y_train)

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
plot.embedding(learner, X_test, y_test, axes=axes[:2])
plot.convergence(learner, ax=axes[2])
figure.savefig("learned_space.png", dpi=100)
