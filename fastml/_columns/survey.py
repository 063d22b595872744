"""What every column of a table holds. Python and the command line both start here."""

from collections.abc import Iterator, Mapping

from fastml._columns.blocks import Levels
from fastml._columns.cells import Column
from fastml._columns.doubts import Doubt, DoubtError, noting
from fastml._columns.inference import Finding, infer
from fastml._columns.notation import Notation


def survey(
    notation: Notation, declared: Mapping[int, str], finds_levels: bool = True
) -> Iterator[tuple[Column, Finding]]:
    """Each of the notation's columns with its reading. It ends by raising every doubt at once.

    Unless it `finds_levels`, only a declared column may have them.
    """
    doubts: list[Doubt] = []
    for position, column in enumerate(notation.columns):
        with noting(doubts):
            finding = infer(position, column, declared.get(position), notation)
            if type(finding.block) is Levels and not (finds_levels or position in declared):
                finding = infer(position, column, "number", notation)
            yield column, finding
    if doubts:
        raise DoubtError(doubts)
