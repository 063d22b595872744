"""Print the seconds in which the importable fastml indexes and searches the rows of an .npz."""

import sys
import timeit

import numpy as np

from fastml._runtime.threads import threads
from fastml._search.index import RowIndex

if __name__ == "__main__":
    X, Q = np.load(sys.argv[1]).values()
    times: list[float] = []
    with threads(None):
        while len(times) < 7 and sum(times) < 2:
            times.append(timeit.timeit(lambda: RowIndex(X).query(Q, 10), number=1))
    print(min(times))
