"""Which spellings are one level: Rent and rent, or 02105 and 2105, but not Aa and AA."""

import re
import unicodedata
from collections import Counter, defaultdict

from fastml._columns.cells import Column, as_text

_NUMERAL = re.compile(r"([-+]?)0*(\d+?)(?:[.,](\d*?)0*)?", re.ASCII).fullmatch
_SHORT_WORDS = frozenset(["no", "ok", "on", "ja", "si", "up", "in", "mr", "ms", "dr"])
_LONGEST_CODE, _LONGEST_NUMERAL, _ALPHABET = 4, 40, 10


def folded(text: str) -> str:
    """A text once case, spacing, a last stop and a number's idle zeros are set aside."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if text.endswith(".") and text[-2:-1].isalpha():
        return text[:-1]
    if len(text) <= _LONGEST_NUMERAL and (numeral := _NUMERAL(text)):
        sign, whole, fraction = numeral.groups("")
        return f"{sign.strip('+')}{whole}.{fraction}".rstrip(".")
    return text


def spellings(column: Column) -> list[str | None]:
    """For each of the column's distinct cells, its level's commonest spelling; None for a gap."""
    texts = {at: unicodedata.normalize("NFC", as_text(column.cells[at])) for at in column.filled}
    alike: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for at, text in texts.items():
        alike[folded(text)][text] += int(column.counts[at])
    n_paired_letters = sum(len(key) == 1 and key.isalpha() and len(each) > 1 for key, each in alike.items())
    case_matters = column.is_categorical or n_paired_letters >= _ALPHABET
    usual = {}
    for key, counts in alike.items():
        if len(counts) > 1 and not _are_codes(key, list(counts), case_matters):
            commonest = min(counts, key=lambda text: (-counts[text], len(text), text))
            usual |= dict.fromkeys(counts, commonest)
    return [usual.get(texts[at], texts[at]) if at in texts else None for at in range(len(column.cells))]


def _are_codes(key: str, texts: list[str], case_matters: bool) -> bool:
    """Whether texts that fold alike are short codes, in which the difference means something."""
    if _NUMERAL(key[:_LONGEST_NUMERAL]):  # 1.1 and 1.10 are two versions, and 1.0 is 1
        return "." in key
    if len(key) > _LONGEST_CODE or key in _SHORT_WORDS:
        return False
    mixed = [text for text in texts if text not in (text.lower(), text.upper())]
    is_terse = len(key) <= 2 or len(set(key)) == 1
    return (is_terse and case_matters) or any(is_terse or not text.istitle() for text in mixed)
