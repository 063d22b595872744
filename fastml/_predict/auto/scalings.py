"""The plain metrics of a table: its columns standardized, or in the one unit that they share."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastml._methods.linear.principal import has_equal_lengths
from fastml._model.maps.columns import FAR, GAP, ColumnEncoder
from fastml._model.maps.sparse import SparseEncoder
from fastml._numerics.outliers import Bulk, column_bulk
from fastml._numerics.scaling import dense
from fastml._numerics.tables import Categories
from fastml._typing import Array, Rows

STANDARDIZED, UNCAPPED, OWN_UNIT = "standardized", "standardized, with no cap", "in their own unit"
# Narrow or well filled rows are as quick when dense, and more candidates take them.
_WIDEST_DENSE, _DENSEST_SPARSE = 1024, 0.1
_SPARE_COLUMNS = 4096
_KNEE = 2.0  # standard deviations
# A trial with no cap needs a few distinct cells to judge by, ten deviations out.
_ROWS_FOR_TAILS, _FEWEST_FAR, _FAR_OUT = 5000, 5, 10
_FARTHEST_KNEE = 1e3  # deviations; float32 must still tell the other cells apart
_OTHER_UNIT = 4  # times the usual range of a column
# Pixels and embeddings have more columns than this; few columns seldom share a unit.
_FEWEST_IN_ONE_UNIT = 32


def compact(X: Rows, categories: Categories) -> Rows:
    """The rows as CSR if they are wide and mostly zeros, and else dense, however they came."""
    is_sparse = sparse.issparse(X)
    if X.shape[1] <= _WIDEST_DENSE or any(levels is not None for levels in categories):
        return dense(X)
    n_entries = np.count_nonzero(X.data if is_sparse else X)
    if n_entries > _DENSEST_SPARSE * X.shape[0] * X.shape[1] or np.isnan(X.sum()):
        return dense(X)
    X = sparse.csr_array(X, copy=is_sparse)
    X.eliminate_zeros()
    return X


def scalings(
    X: Rows, categories: Categories, is_search: bool
) -> dict[str, ColumnEncoder | SparseEncoder]:
    """The encoders that are worth a trial, the likelier first."""
    if sparse.issparse(X):
        return _sparse_scalings(X)
    numbers = np.flatnonzero([levels is None for levels in categories])
    flags = [
        (j, code)
        for j, levels in enumerate(categories)
        for code in ([] if levels is None else range(len(levels)))
    ]
    flags += [(j, int(GAP)) for j in np.flatnonzero(np.isnan(X).any(axis=0)).tolist()]
    if not (flags or len(numbers)):  # ids alone, which still need a column
        flags = [(0, int(GAP))]
    columns, codes = np.array(flags, np.int64).reshape(-1, 2).T.copy()
    bulk = column_bulk(X, numbers)

    def encoder(factors: Array, knee: float) -> ColumnEncoder:
        fill = (bulk.median / 2 - bulk.mean / 2) * factors * 2
        return ColumnEncoder(numbers, fill, bulk.mean, factors, knee, columns, codes * 1.0)

    found = {STANDARDIZED: encoder(_inverse(bulk.spread), _KNEE)}
    if len(numbers) < _FEWEST_IN_ONE_UNIT and not is_search:
        sizes = np.abs(encoder(_inverse(bulk.spread), FAR / 4).transform(X[:_ROWS_FOR_TAILS]))
        if len(far := np.unique(sizes[sizes > _FAR_OUT])) >= _FEWEST_FAR:
            found[UNCAPPED] = encoder(_inverse(bulk.spread), float(min(far[-1], _FARTHEST_KNEE)))
    if not bulk.spread.any() or (len(numbers) < _FEWEST_IN_ONE_UNIT and not is_search):
        return dict(found)
    factors, is_apart = _in_one_unit(bulk.ranges, bulk.spread)
    reach = np.maximum(bulk.greatest / 2 - bulk.mean / 2, bulk.mean / 2 - bulk.least / 2)
    found[OWN_UNIT] = encoder(factors, float(4 * (reach * factors).max()))
    # Embeddings are made for their own unit, and so is any search until rows show otherwise.
    is_likelier = is_search and not is_apart.any()
    if is_likelier or _are_embeddings(X[:1000, numbers[~is_apart]], bulk.mean[~is_apart]):
        return dict(reversed(found.items()))
    return dict(found)


def _are_embeddings(X: Array, fill: Array) -> bool:
    return X.shape[1] >= _FEWEST_IN_ONE_UNIT and has_equal_lengths(np.where(np.isnan(X), fill, X))


def _inverse(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 1e-300)


def _in_one_unit(ranges: Array, spread: Array) -> tuple[Array, Array]:
    """One factor for all, but that a column which dwarfs the rest gets their spread; and which."""
    varies = spread > 1e-300
    usual_range, usual = (np.quantile(v[varies], 0.75, method="lower") for v in (ranges, spread))
    is_apart = varies & (ranges / _OTHER_UNIT > usual_range)
    return 1 / np.where(is_apart, spread, usual), is_apart


def _sparse_scalings(X: Rows) -> dict[str, ColumnEncoder | SparseEncoder]:
    """A column that most rows leave at 0 is like a flag, whose greatest value is its unit."""
    columns, at, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
    if not len(columns):
        columns, counts = np.zeros((2, 1), np.int64)
    sizes = np.zeros(len(columns))
    np.maximum.at(sizes, at, np.abs(X.data))
    sizes[sizes == 0] = 1
    ranges, spread = sizes / 2, sizes.copy()
    filled = np.flatnonzero(counts > _DENSEST_SPARSE * X.shape[0])
    bulk = column_bulk(dense(X[:, columns[filled]]), np.arange(len(filled)))
    filled, bulk = filled[bulk.spread > 0], Bulk(*(part[bulk.spread > 0] for part in bulk))
    ranges[filled], spread[filled] = bulk.ranges, bulk.spread
    sizes[filled] = np.maximum(-bulk.least, bulk.greatest)
    unit = 2 * np.quantile(ranges, 0.75, method="lower")
    # A rare column shows little of its range, so another unit must differ by more here.
    own = 1 / np.where(ranges > _OTHER_UNIT**2 * unit / 2, 2 * ranges, unit)
    n_spare = min(X.shape[1] - len(columns), _SPARE_COLUMNS)
    encoder = SparseEncoder(columns.astype(np.int64), np.append(own, 1 / unit), n_spare, 0.0)
    return {
        name: replace(
            encoder,
            factors=np.append(factors, 1 / unit),
            limit=float(_OTHER_UNIT * (sizes * factors).max()),
        )
        for name, factors in ((OWN_UNIT, own), (STANDARDIZED, 1 / spread))
    }
