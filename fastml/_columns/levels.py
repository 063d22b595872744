"""Which spellings are one level: Rent and rent, or 02105 and 2105, but not Aa and AA."""

import unicodedata
from collections import defaultdict

from fastml._columns.cells import Column, is_numeral
from fastml._columns.doubts import Doubt, DoubtError, doubtful

LONGEST_CELL, LONGEST_COLUMN = 10**6, 2 * 10**8  # characters
_SHORT_WORDS = frozenset(["no", "ok", "on", "ja", "si", "up", "in", "mr", "ms", "dr"])
_LONGEST_CODE, _ALPHABET = 4, 10


def check_length(column: Column) -> None:
    """Refuse a cell, or a column's distinct cells, of more text than is read."""
    lengths = list(map(len, column.texts))
    if max(lengths) > LONGEST_CELL:
        at = lengths.index(max(lengths))
        raise doubtful(column, at, f"has over {LONGEST_CELL:,} characters", "size")
    if sum(lengths) > LONGEST_COLUMN:
        problem = f"by here the column has over {LONGEST_COLUMN:,} characters"
        raise DoubtError([Doubt(column.name, len(column) - 1, problem, "size")])


def spellings(column: Column) -> list[str | None]:
    """For each of the column's distinct cells, its level's commonest spelling; None for a gap."""
    texts = {at: unicodedata.normalize("NFC", column.texts[at]) for at in column.filled}
    alike: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for at, text in texts.items():
        counts = alike[column.keys[at]]
        counts[text] = counts.get(text, 0) + int(column.counts[at])
    n_paired_letters = sum(
        len(key) == 1 and key.isalpha() and len(each) > 1 for key, each in alike.items()
    )
    case_matters = column.is_categorical or n_paired_letters >= _ALPHABET
    usual: dict[str, str] = {}
    for key, counts in alike.items():
        if len(counts) > 1 and not _are_codes(key, list(counts), case_matters):
            commonest = min(counts, key=lambda text: (-counts[text], len(text), text))
            usual |= dict.fromkeys(counts, commonest)
    return [
        usual.get(texts[at], texts[at]) if at in texts else None for at in range(len(column.cells))
    ]


def _are_codes(key: str, texts: list[str], case_matters: bool) -> bool:
    """Whether texts that fold alike are short codes, in which the difference means something."""
    if is_numeral(key):  # 1.1 and 1.10 are two versions, and 1.0 is 1
        return "." in key
    if len(key) > _LONGEST_CODE or key in _SHORT_WORDS:
        return False
    mixed = [text for text in texts if text not in (text.lower(), text.upper())]
    is_terse = len(key) <= 2 or len(set(key)) == 1
    is_genotype = len(key) == 2 and key[0] == key[1]
    return (
        is_genotype
        or (is_terse and case_matters)
        or any(is_terse or not text.istitle() for text in mixed)
    )
