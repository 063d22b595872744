"""Splink on one task, in an environment of its own. bench.records runs it.

It gets the same known matches, for its m probabilities, and the true number of matches for its
prior. It scores every pair of rows, so no blocking rule can lose a match.
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
import splink.comparison_level_library as levels
import splink.comparison_library as comparisons
from splink import DuckDBAPI, Linker, SettingsCreator


def comparison(name: str, cells: pd.Series) -> comparisons.CustomComparison:
    if cells.dtype.kind == "f":
        near = [levels.PercentageDifferenceLevel(name, share) for share in (0.05, 0.2, 0.5)]
    elif cells.str.count(" ").mean() < 1:
        near = [levels.JaroWinklerLevel(name, least) for least in (0.92, 0.85, 0.7)]
    else:  # longer texts, by their share of words in common
        a, b = f'"{name}_words_l"', f'"{name}_words_r"'
        share = f"len(list_intersect({a}, {b})) / sqrt(len({a}) * len({b}))"
        near = [levels.CustomLevel(f"{share} >= {least}") for least in (0.85, 0.7, 0.55, 0.4, 0.2)]
    exact = levels.ExactMatchLevel(name, term_frequency_adjustments=cells.dtype.kind != "f")
    steps = [levels.NullLevel(name), exact, *near, levels.ElseLevel()]
    return comparisons.CustomComparison(steps, name)


def prepared(columns: dict, source: str) -> pd.DataFrame:
    table = pd.DataFrame(columns)
    for name in columns:
        if table[name].dtype.kind != "f":
            texts = table[name].map(str, na_action="ignore")
            words = texts.str.lower().str.replace("-", "").str.findall(r"\w+")
            words = words.map(lambda found: found if isinstance(found, list) and found else None)
            table[name] = words.str.join(" ")
            table[f"{name}_words"] = words.map(lambda found: sorted(set(found)), na_action="ignore")
    return table.assign(unique_id=range(len(table)), source_dataset=source)


def scored(tables: list, names: list, matches: list, share: float, least: float) -> pd.DataFrame:
    """The pairs of one table or two from the `least` probability, if this share of all match."""
    settings = SettingsCreator(
        link_type="link_only" if len(tables) == 2 else "dedupe_only",
        comparisons=[comparison(name, tables[0][name]) for name in names],
        probability_two_random_records_match=share,
        retain_matching_columns=False,
    )
    database = DuckDBAPI()
    linker = Linker([database.register(table) for table in tables], settings)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=1)
    labels = pd.DataFrame(matches, columns=["unique_id_l", "unique_id_r"])
    labels = labels.assign(source_dataset_l="a", source_dataset_r="ab"[len(tables) - 1])
    linker.training.estimate_m_from_pairwise_labels(database.register(labels))
    found = linker.inference.predict(threshold_match_probability=least).as_pandas_dataframe()
    return found[["unique_id_l", "unique_id_r", "match_probability"]]


def main(task: str, result: str) -> None:
    left, right, matches, n_matches = pickle.loads(Path(task).read_bytes())
    tables = [prepared(left, "a"), prepared(right, "b")]
    share = n_matches / len(tables[0]) / len(tables[1])
    scored(tables, list(left), matches, share, 0.001).to_csv(result, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
