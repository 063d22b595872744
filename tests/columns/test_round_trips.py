"""A frame, and that frame saved in any format and locale, give the same model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastml
from fastml._cli.main import main

# The delimiter, the decimal and the thousands mark, and the forms of money, a share and a date
LOCALES = {
    "plain": (",", ".", "", "{}", "{}%", "%Y-%m-%d"),
    "en_US": (",", ".", ",", "${}", "{}%", "%m/%d/%Y"),
    "en_GB": ("\t", ".", ",", "£{}", "{}%", "%d %b %Y"),
    "de_DE": (";", ",", ".", "{} €", "{} %", "%d.%m.%Y"),
    "fr_FR": (";", ",", "\u00a0", "{}\u00a0€", "{}\u00a0%", "%d/%m/%y"),
    "de_CH": (";", ".", "'", "CHF {}", "{}%", "%d.%m.%y"),
}
N_ROWS = 70


def make_frame(seed):
    rng = np.random.default_rng(seed)
    topics, words = rng.integers(2, size=N_ROWS), np.array([["bad", "late"], ["good", "süß"]])
    fillers = rng.choice(["a", "the", 'a "big"', "very,", "so;", "quite"], (N_ROWS, 3))
    frame = pd.DataFrame(
        {
            "id": np.arange(N_ROWS),
            "count": rng.poisson(3, N_ROWS).astype(float),
            "price": rng.lognormal(7, 1, N_ROWS).round(2),
            "share": rng.integers(1000, size=N_ROWS) / 1000,
            "day": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(900, size=N_ROWS), "D"),
            "town": rng.choice(["Köln", "St. Ives, UK", "Nice"], N_ROWS),
            "note": [
                " ".join([*f, rng.choice(words[t])]) for f, t in zip(fillers, topics, strict=True)
            ],
        }
    )
    y = (topics + frame.share + (frame.day.dt.day_of_week > 4) + np.log(frame.price) / 4).round(2)
    has_gap = (rng.random(frame.shape) < 0.05) & (frame.columns != "id")
    return frame.mask(has_gap), y


def as_typed(frame, locale, gap):
    _, decimal, thousands, money, share, day = LOCALES[locale]

    def number(value, places=2):
        return f"{value:,.{places}f}".translate({ord("."): decimal, ord(","): thousands})

    forms = {
        "count": lambda value: number(value, 0),
        "price": lambda value: money.format(number(value)),
        "share": lambda value: share.format(number(100 * value, 1)),
        "day": lambda value: value.strftime(day),
        "y": number,
    }
    cells = {n: c.map(forms.get(n, str), na_action="ignore") for n, c in frame.items()}
    return pd.DataFrame(cells, dtype=object).fillna(gap)


@pytest.mark.slow
@pytest.mark.parametrize("locale", LOCALES)
@settings(max_examples=2, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    st.integers(0, 10**6),
    st.sampled_from(["", "NA", "?"]),
    st.sampled_from(["utf-8-sig", "cp1252", "utf-16"]),
)
def test_every_way_of_saving_a_frame_gives_one_model(tmp_path_factory, locale, seed, gap, encoding):
    X, y = make_frame(seed)
    new = make_frame(seed + 1)[0]
    model = fastml.MetricKNNRegressor(random_state=0).fit(X, y)
    expected, frame = model.predict(new), X.assign(y=y)
    typed, folder = as_typed(frame, locale, gap), tmp_path_factory.mktemp("tables")
    typed.to_csv(folder / "t.csv", sep=LOCALES[locale][0], index=False, encoding=encoding)
    for stored, name in (typed, "text"), (frame, "t"):
        stored.to_excel(folder / f"{name}.xlsx", index=False)
        stored.to_parquet(folder / f"{name}.parquet")
    models = [fastml.MetricKNNRegressor(random_state=0).fit(typed[X.columns], y)]
    taught = models.copy()  # those whose fit saw this locale's notation
    for path in sorted(folder.iterdir()):
        assert main(["fit", str(path), "--target", "y", "--output", str(folder / "m")]) == 0
        models.append(fastml.load(folder / "m"))
        taught += models[-1:] * (path.stem == "text" or path.suffix == ".csv")
    for other in models:
        assert other.column_types_ == model.column_types_
        assert_allclose(other.predict(new), expected, rtol=1e-6)
    for other in taught:
        assert_allclose(other.predict(as_typed(new, locale, gap)), expected, rtol=1e-6)
