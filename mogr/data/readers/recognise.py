"""Choose a table's reader by its columns."""

from itertools import islice

from mogr.data.readers.ai2d import AI2D
from mogr.data.readers.aokvqa import AOKVQA
from mogr.data.readers.blink import Blink
from mogr.data.readers.cvbench import CVBench
from mogr.data.readers.mme_realworld import MMERealWorld, MMERealWorldJson
from mogr.data.readers.mmmu import MMMU, MMMUPro
from mogr.data.readers.mmstar import MMStar
from mogr.data.readers.mmvp import MMVP
from mogr.data.readers.moground import MoGround
from mogr.data.readers.nextqa import NextGQA, NextQA
from mogr.data.readers.own import Native, OwnTable
from mogr.data.readers.race import Race
from mogr.data.readers.reader import Reader
from mogr.data.readers.realworldqa import RealWorldQA
from mogr.data.readers.scienceqa import ScienceQA
from mogr.data.readers.seedbench import SeedBench
from mogr.data.readers.star import Star
from mogr.data.readers.videomme import VideoMME
from mogr.data.readers.vlmevalkit import MMBench, VLMEvalKit
from mogr.data.readers.vstar import VStar
from mogr.data.readers.yes_no import Pope, PopeJson, YesNoTable, YesNoTsv
from mogr.data.tables.columns import FIELDS, plain
from mogr.data.tables.table import TableFile
from mogr.errors import MogrError

ROWS_SEEN = 20
"""A row of JSON may leave out a field, so the first is not enough to go by."""

# Native comes early, because a converted benchmark still carries the columns that gave it away.
READERS: tuple[type[Reader], ...] = (
    *(MoGround, Native),
    *(MMMU, MMMUPro, Blink, CVBench, MMERealWorld, MMERealWorldJson, Pope, PopeJson, VStar),
    *(MMStar, RealWorldQA, SeedBench, ScienceQA, AOKVQA, Race, NextGQA, NextQA, Star, VideoMME, MMBench, VLMEvalKit),
    *(MMVP, AI2D, YesNoTsv, YesNoTable, OwnTable),
)


class NoQuestions(MogrError):
    """The file is readable, but it is not a table of questions."""


def recognise(table: TableFile) -> type[Reader]:
    """Return the first reader that recognises the table's first rows, or raise `NoQuestions`."""
    if not (top := list(islice(table.rows(), ROWS_SEEN))):
        raise NoQuestions(f"{table.path} has no rows")
    spelled = dict.fromkeys(heading for row in top for heading in row.columns.headings)
    found, headings = f"its columns are {', '.join(spelled):.300}", set(map(plain, spelled))
    for field, wanted in table.mapping.items():
        if plain(wanted) not in headings and not headings.issuperset(map(plain, wanted.split(","))):
            raise NoQuestions(f"{table.path} has no column {wanted!r} to read as {field}; {found}")
        if plain(field) not in FIELDS and len(field) > 1:
            table.note(f"{field!r} is none of mogr's fields, so the column {wanted!r} is only carried along.")
    for reader in READERS:
        if reader.recognises_table(top):
            return reader
    field = "answer" if any("question" in row.columns for row in top) else "question"
    raise NoQuestions(f"{table.path} has no {field} column ({found}); --columns '{{{field}: NAME}}' can name one")
