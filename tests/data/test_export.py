import csv
from dataclasses import replace

import pytest

import mogr
from mogr import Video
from mogr.data.export import write_parquet, write_tsv

pytestmark = pytest.mark.usefixtures("no_stored_replies")

AWKWARD = ("=1+1", "-5", "None", 'say "猫"\tnow\nplease', "@home")


@pytest.fixture
def items(photos, shared):
    return [
        replace(photos[0], options=AWKWARD[:2], correct_index=1, extra={"answer": "x", "mixed": 1}),
        replace(photos[4], options=AWKWARD, hint="Look.", extra={"category": "c", "mixed": {"a": []}}),
        replace(photos[1], image=None, video=Video(str(shared / "data/clips/bird.mkv"), 0.5, 1.0)),
    ]


@pytest.mark.parametrize(("write", "name"), [(write_tsv, "items.tsv"), (write_parquet, "items.parquet")])
def test_exports_read_back(items, tmp_path, write, name):
    def essence(item):
        return (
            item.uid,
            item.question,
            item.options,
            item.answer,
            item.hint,
            item.media.digest,
            item.extra.get("category"),
        )

    write(items, tmp_path / name)
    assert list(map(essence, mogr.load_items(data=tmp_path / name))) == list(map(essence, items))


def test_tsv_cells_stay_text(items, tmp_path):
    write_tsv(items, tmp_path / "items.tsv")
    csv.field_size_limit(2**30)
    with (tmp_path / "items.tsv").open(encoding="utf-8", newline="") as file:
        row = list(csv.DictReader(file, delimiter="\t"))[1]
    assert [row[name] for name in ("index", "A", "B", "C", "E")] == [items[1].uid, " =1+1", "-5", " None", " @home"]
