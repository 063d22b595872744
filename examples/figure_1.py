"""The SBFIML paper's Figure 1: equi-distance curves of the two pullback metrics.

The Fisher pullback measures along the anchors, and ignores a direction in which they do not
vary. The proximity pullback mostly measures the way towards them. Writes figure_1.png.
"""

from functools import partial

import numpy as np
from matplotlib import pyplot

from fastml import geometry, plot

t = np.linspace(-1, 1, 40)
line = np.column_stack([2 * t, t])
arc = np.column_stack([2 * np.sin(1.5 * t), 2 * np.cos(1.5 * t) - 1])
pullbacks = {"Proximity": geometry.proximity_pullback, "Fisher": geometry.fisher_pullback}

figure, axes = pyplot.subplots(2, 2, figsize=(8, 6), layout="constrained")
for row, (shape, anchors) in zip(axes, {"a line": line, "an arc": arc}.items(), strict=True):
    normals = np.gradient(anchors, axis=0) @ [[0, 1], [-1, 0]]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    points = np.vstack([(anchors + side * normals)[4::6] for side in (-0.6, 0, 0.6)])
    for ax, (name, pullback) in zip(row, pullbacks.items(), strict=True):
        plot.equidistance(
            partial(pullback, anchors=anchors, width=1.5), anchors, points=points, ax=ax
        )
        ax.set_title(f"{name} pullback, anchors on {shape}")
figure.savefig("figure_1.png", dpi=100)
