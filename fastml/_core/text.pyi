from fastml._typing import Array

WORD: int
PAIR: int
NGRAM: int
LABEL_WEIGHT: float
WORD_WEIGHT: float
PAIR_WEIGHT: float

def words(texts: list[str], spellings: dict[int, str] | None = None) -> tuple[Array, Array]: ...

class TextMap:
    def __init__(self, keys: Array, idf: Array, components: Array) -> None: ...
    def __call__(self, texts: list[str], labels: Array) -> Array: ...
