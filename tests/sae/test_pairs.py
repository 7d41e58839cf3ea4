import io
import json
import tarfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogr import MogrError
from mogr.data.config import DataSettings
from mogr.data.pairs import stream_pairs
from mogr.data.pool import Skipped
from mogr.data.webdataset import read_samples
from tests.plain import picture

PAIRS = [(picture(9, 9, n).read(), f"Caption {n}, <b>é</b>") for n in range(4)]


def read(data, **given):
    pairs = stream_pairs(DataSettings(data=data, **given))
    return [pair if isinstance(pair, Skipped) else (pair.image.read(), pair.caption) for pair in pairs]


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def folder(tmp_path):
    for number, (image, _) in enumerate(PAIRS):
        (tmp_path / f"{number}.png").write_bytes(image)
    rows = [json.dumps({"file_name": f"{number}.png", "text": caption}) for number, (_, caption) in enumerate(PAIRS)]
    (tmp_path / "metadata.jsonl").write_text("\n".join(rows))
    return tmp_path


@pytest.fixture
def parquet(tmp_path):
    rows = [{"image": {"bytes": image, "path": "x.png"}, "captions": [caption, "another"]} for image, caption in PAIRS]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    return tmp_path / "train.parquet"


def test_an_image_folder_and_its_table(folder):
    assert read(folder) == read(folder / "metadata.jsonl") == PAIRS
    assert read(folder, limit=2) == PAIRS[:2]


def test_own_columns_and_splits(folder):
    (folder / "own.csv").write_text("Foto;Alt;split\n0.png;zero;train\n1.png;one;validation\n")
    with pytest.raises(MogrError, match="its columns are foto, alt, split"):
        read(folder / "own.csv")
    columns = {"image": "Foto", "caption": "Alt"}
    assert read(folder / "own.csv", columns=columns, split="val") == [(PAIRS[1][0], "one")]
    with pytest.raises(MogrError, match="no pair whose split is 'test'"):
        read(folder / "own.csv", columns=columns, split="test")


def test_embedded_images_on_disk_and_streamed(parquet, monkeypatch):
    assert read(parquet) == PAIRS
    load = datasets.load_dataset
    local = {"data_files": str(parquet), "cache_dir": str(parquet.parent / "cache")}
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **given: load("parquet", **local, **given))
    assert read("someone/pairs") == PAIRS
    with pytest.raises(MogrError, match="no split test, only train"):
        read("someone/pairs", split="test")


def test_real_pairs_are_told_from_questions(shared):
    coco = shared / "data/coco"
    assert read(coco, limit=1) == read(coco / "photos.jsonl", limit=1)
    assert read(coco, limit=1)[0][1].startswith("Living room")
    for data in (coco / "questions.jsonl", shared / "data/mmstar", shared / "data/race", "drawn", "mmstar"):
        assert stream_pairs(DataSettings(data=data)) is None


def test_webdataset_shards_by_folder_glob_and_range(tmp_path):
    for number, (image, caption) in enumerate(PAIRS):
        text = {"a/1.txt": caption.encode()} if number % 2 else {"a/1.json": json.dumps({"caption": caption}).encode()}
        write_tar(tmp_path / f"part-{number:02}.tar", {"a/._1.png": b"", "a/1.png": image, "a/1.pyd": b"?", **text})
    assert read(tmp_path) == read(tmp_path / "part-*.tar") == read(tmp_path / "part-{00..03}.tar") == PAIRS
    with pytest.raises(MogrError, match=r"no shard .*part-04"):
        read(tmp_path / "part-{00..04}.tar")


def test_each_broken_pair_says_where_and_why(tmp_path):
    files = {"1.png": b"no image", "1.txt": b"x", "2.png": PAIRS[0][0], "3.txt": b"x"}
    corrupt, bare, imageless = read(write_tar(tmp_path / "a.tar.gz", files))
    assert corrupt.origin.endswith("a.tar.gz, sample 1") and "corrupt" in corrupt.reason
    assert "no caption" in bare.reason and "no image" in imageless.reason


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.text(max_size=600), min_size=1, max_size=4), st.floats(0, 1))
def test_a_shard_reads_back_and_a_cut_one_never_loses_samples_silently(tmp_path_factory, captions, share):
    files = {f"v1.0/{number}.txt": f".{caption}".encode() for number, caption in enumerate(captions)}
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", files)
    whole = list(read_samples(path))
    assert [cells["txt"][1:] for _, cells in whole] == captions
    path.write_bytes(path.read_bytes()[: int(share * 12) * 512])
    try:
        assert list(read_samples(path)) == whole
    except MogrError as error:
        assert "not a whole tar file" in str(error)
