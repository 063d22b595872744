"""What fastml is measured against on tables. Each rival has its defaults."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from sklearn import ensemble, neighbors
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from bench.protocols import TunedSVM


def _text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def _one_hot(model: Any) -> Pipeline:
    """The model, on imputed, scaled and one-hot columns."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, model)


def _as_categories(X: pd.DataFrame) -> pd.DataFrame:
    text = _text_columns(X)
    return X.fillna(dict.fromkeys(text, "")).astype(dict.fromkeys(text, "category"))


def _catboost(regression: bool, categories: list[str] | None = None) -> Any:
    import catboost

    model = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
    return model(cat_features=categories, verbose=False, allow_writing_files=False)


def catboost(X: pd.DataFrame, regression: bool) -> list[Pipeline]:
    text = _text_columns(X)
    own = make_pipeline(FunctionTransformer(_as_categories), _catboost(regression, text))
    return [own, _one_hot(_catboost(regression))] if text else [own]


def boosting(X: pd.DataFrame, regression: bool) -> list[Pipeline]:
    model = (
        ensemble.HistGradientBoostingRegressor
        if regression
        else ensemble.HistGradientBoostingClassifier
    )
    own = make_pipeline(FunctionTransformer(_as_categories), model(random_state=0))
    return [own, _one_hot(model(random_state=0))] if _text_columns(X) else [own]


def forest(X: pd.DataFrame, regression: bool) -> list[Pipeline]:
    model = ensemble.RandomForestRegressor if regression else ensemble.RandomForestClassifier
    return [_one_hot(model(random_state=0))]


def svm(X: pd.DataFrame, regression: bool) -> list[Pipeline]:
    return [_one_hot(TunedSVM("rbf"))]


def plain_neighbors(X: pd.DataFrame, regression: bool) -> list[Pipeline]:
    model = neighbors.KNeighborsRegressor if regression else neighbors.KNeighborsClassifier
    return [_one_hot(model())]


# Each gives its own handling of text first, then one-hot columns. It keeps the better score.
RIVALS: dict[str, Callable[[pd.DataFrame, bool], list[Pipeline]]] = {
    "5-NN": plain_neighbors,
    "SVM": svm,
    "Forest": forest,
    "Boosting": boosting,
    "CatBoost": catboost,
}
