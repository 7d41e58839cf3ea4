"""RACE, with a file for each passage or a row for each question. The passage becomes the caption."""

from collections import Counter
from collections.abc import Iterator

from mogr.data.readers.reader import Reader
from mogr.data.tables.columns import Columns
from mogr.data.tables.row import TableRow
from mogr.errors import MogrError

FLAT = Columns(("example_id", "article", "question", "options", "answer"), {})


class Race(Reader):
    """Reads RACE."""

    format = "race"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row is a passage with all its questions, or one question with its passage."""
        forms = (FLAT.headings, ("id", "article", "questions", "options", "answers"))
        return any(all(name in row.columns for name in form) for form in forms)

    def rows(self) -> Iterator[TableRow]:
        """Yield a row for each question, numbered within its passage."""
        asked: Counter[str] = Counter()
        for whole in super().rows():
            for row in _questions_of(whole) if "questions" in whole.columns else [whole]:
                passage = str(row.peek("example_id")).strip()
                asked[passage] += 1
                row.ordinal = asked[passage]
                yield row

    def uid(self, row: TableRow) -> str:
        """Return the passage's id and the question's number in it."""
        return f"{row.required('example_id')}-{row.ordinal}"


def _questions_of(passage: TableRow) -> Iterator[TableRow]:
    lists = [passage.take(name) for name in ("questions", "options", "answers")]
    if not all(isinstance(each, list) and len(each) == len(lists[0]) for each in lists):
        raise MogrError(f"{passage.origin}: questions, options and answers must be lists of one length")
    for number, question in enumerate(zip(*lists, strict=True), 1):
        cells = dict(zip(FLAT.headings, (passage.peek("id"), passage.peek("article"), *question), strict=True))
        yield TableRow(cells, FLAT, f"{passage.origin} question {number}", number)
