"""Save a learner, open it elsewhere, and search its space with faiss."""

import faiss
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastml

X, queries, y, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
fastml.SBFIML(random_state=0).fit(X, y).save("digits.fastml")

learner = fastml.load("digits.fastml")
rows = learner.transform(X)
# SBFIML's rows lie close together on a sphere. Centred, they keep their digits in faiss's float32.
centre = rows.mean(axis=0)
index = faiss.IndexFlatL2(rows.shape[1])
index.add((rows - centre).astype(np.float32))
_, nearest = index.search((learner.transform(queries) - centre).astype(np.float32), 1)

expected = learner.pairwise_distances(queries, X).argmin(axis=1)
print(f"faiss agrees on {np.mean(nearest[:, 0] == expected):.1%} of the queries")
print(f"accuracy: {np.mean(y[nearest[:, 0]] == truth):.1%}")
