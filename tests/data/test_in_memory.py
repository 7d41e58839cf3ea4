"""DataFrames, data sets and lists must give the items that a clean file gives."""

import copy
import io
import json
import pickle
import time
from dataclasses import asdict, replace

import datasets
import numpy as np
import pandas as pd
import PIL.Image
import pytest

import mogr
from mogr.data.config import DataSettings
from mogr.data.pairs import stream_pairs
from mogr.data.pool import digest_items
from mogr.errors import MogrError

ROWS = [
    {"id": 7, "question": "How many?", "A": 1, "B": 2, "C": 3, "answer": "C", "caption": "Three.", "score": 0.1},
    {"id": 8, "question": "And now?", "A": 4, "B": 5, "C": None, "answer": "A", "caption": None, "score": None},
]
ROW = {"question": "?", "options": ["x", "y"], "answer": "B"}
FORMS = {
    "frame": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda frame: frame.astype("category"),
    "float32": lambda frame: frame.astype(dict.fromkeys(("id", "A", "B", "C", "score"), "float32")),
    "named index": lambda frame: frame.set_index("id"),
    "two levels": lambda frame: frame.set_index(["id", "answer"]),
    "kept index": lambda frame: frame.set_index("id", drop=False),
    "repeated index": lambda frame: frame.set_axis([5, 5]),
    "dates as index": lambda frame: frame.set_axis(pd.to_datetime(["2024-01-02", None])),
    "dicts": lambda frame: frame.convert_dtypes().to_dict("records"),
    "numpy scalars": lambda _: [
        {key: np.array(np.nan if value is None else value)[()] for key, value in row.items()} for row in ROWS
    ],
    "dataset": lambda _: datasets.Dataset.from_list(ROWS),
    "reordered dataset": lambda _: datasets.Dataset.from_list(ROWS[::-1]).select([1, 0]).with_format("numpy"),
    "class labels": lambda _: datasets.Dataset.from_list(ROWS).class_encode_column("answer"),
}


def red(shade):
    return PIL.Image.new("RGB", (8, 8), (shade, 0, 0))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_object_gives_the_items_of_a_clean_file(form, write, load):
    items, clean = load(form(pd.DataFrame(ROWS))).items, load(write("t.jsonl", ROWS)).items
    assert items == clean and digest_items(items) == digest_items(clean)
    assert [(item.uid, item.options) for item in items] == [("7", ("1", "2", "3")), ("8", ("4", "5"))]


def test_own_columns_become_plain_values(load):
    cells = {"when": pd.Timestamp("2024-01-02"), "never": pd.NaT, "box": np.array([[1, 2]]), 3: {"k": np.bool_(True)}}
    [item] = load(pd.DataFrame([ROW | {"options": np.array(["x", "y", None])} | cells])).items
    assert item.options == ("x", "y")
    assert json.dumps(item.extra) == '{"when": "2024-01-02", "never": null, "box": [[1, 2]], "3": {"k": true}}'


def test_images_in_every_form_and_the_frame_is_unchanged(write, load, png, monkeypatch, tmp_path):
    path = write("a.png", png(9))
    monkeypatch.chdir(tmp_path)
    cells = [red(9), png(9), path, "a.png", {"bytes": png(9), "path": None}, np.array(red(9)), mogr.Image(str(path))]
    frame = pd.DataFrame([ROW | {"image": cell} for cell in [*cells, np.nan]])
    before = copy.deepcopy(frame.to_dict("records"))
    *pictured, bare = load(frame).items
    assert [item.image.load().getpixel((0, 0)) for item in pictured] == [(9, 0, 0)] * len(cells)
    assert bare.image is None
    assert frame["options"].tolist() == [row["options"] for row in before] and list(frame) == list(before[0])
    assert all(kept is cell for kept, cell in zip(frame["image"], cells, strict=False))


def test_a_data_sets_images_are_not_encoded_again_and_its_transform_counts(load, png):
    rows = datasets.Dataset.from_list([ROW | {"image": {"bytes": png(1), "path": None}}])
    rows = rows.cast_column("image", datasets.Image())
    assert load(rows).items[0].image.read() == png(1)
    assert rows.format["type"] is None and isinstance(rows[0]["image"], PIL.Image.Image)
    changed = rows.with_transform(lambda batch: batch | {"image": [red(2)]})
    assert load(changed).items[0].image.load().getpixel((0, 0)) == (2, 0, 0)


def test_a_dataset_dict_is_read_like_a_folder(load):
    parts = datasets.DatasetDict({name: datasets.Dataset.from_list([ROW]) for name in ("train", "validation")})
    assert [(item.uid, item.split) for item in load(parts).items] == [("train-1", "train"), ("validation-1", "val")]
    assert [item.uid for item in load(parts, split="val").items] == ["validation-1"]
    with pytest.raises(MogrError, match=r"'test' is no split .* choose from train, val"):
        load(parts, split="test")


def test_items_are_filtered_and_otherwise_kept_as_they_are(load):
    items = [mogr.Item(uid=name, question="?", options=("x", "y"), correct_index=0, domain=name) for name in "ab"]
    assert load(items, domains="b").items[0] is items[1]
    with pytest.raises(MogrError, match=r"row 3: the uid a is repeated.*row 1"):
        load([*items, items[0]])
    with pytest.raises(MogrError, match=r"row 3: a list must hold only mogr\.Item objects or only dicts"):
        load([*items, ROW])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([ROW, ROW | {"answer": "Z"}], index=["p", "q"]), r"DataFrame, row 2 \(index q\): the answer 'Z'"),
        (pd.DataFrame([[1, 2]], columns=["A", "A"]), "two columns named 'A'"),
        (pd.DataFrame([{"text": "?"}]), "no question column .its columns are text"),
        (pd.DataFrame(), "has no rows"),
        ([], "has no rows"),
        ([ROW, 3], "row 2: a list must hold"),
        (["a.csv"], "row 1: a list must hold"),
        (ROW, "type dict: put a single row in a list"),
        ((row for row in [ROW]), "type generator: read it into a list"),
        (pd.Series([1]), "type Series"),
        (None, "type NoneType"),
        ("in-memory DataFrame", "pass it as data= again"),
    ],
)
def test_anything_else_is_refused_with_the_cause(data, message):
    with pytest.raises(MogrError, match=message):
        mogr.load_items(data=data)


def test_settings_record_the_name_and_carry_the_object_to_other_processes(load):
    settings = DataSettings(data=(frame := pd.DataFrame([ROW])))
    assert json.loads(json.dumps(asdict(settings)))["data"] == "in-memory DataFrame"
    assert asdict(settings)["data"].content is replace(settings, limit=1).data.content is frame
    assert load(pickle.loads(pickle.dumps(settings)).data).items == load(frame).items


def test_a_run_knows_the_rows_by_their_hash(tmp_path, png):
    frame = pd.DataFrame([ROW | {"image": red(1)}])
    mogr.convert(data=frame, out=tmp_path)
    mogr.convert(data=pd.DataFrame([ROW | {"image": PIL.Image.open(io.BytesIO(png(1)))}]), out=tmp_path)
    with pytest.raises(MogrError, match="the data has changed"):
        mogr.convert(data=frame.assign(image=[red(2)]), out=tmp_path)
    assert mogr.load_items(data=tmp_path)[0].image.load().getpixel((0, 0)) == (1, 0, 0)


def test_image_caption_pairs_can_be_a_frame_too():
    [pair] = stream_pairs(DataSettings(data=pd.DataFrame({"image": [red(3)], "caption": ["A red card."]})))
    assert (pair.caption, pair.image.load().getpixel((0, 0))) == ("A red card.", (3, 0, 0))
    assert stream_pairs(DataSettings(data=[ROW])) is None


def test_a_large_frame_loads_in_time_and_encodes_no_image(load, monkeypatch):
    count = 10_000
    frame = pd.DataFrame([ROW] * count).assign(image=[red(1) for _ in range(count)], score=np.arange(count) / 7)
    monkeypatch.delattr(PIL.Image.Image, "save")
    start = time.process_time()
    assert len(load(frame).items) == count
    assert time.process_time() - start < 3


def test_a_frame_is_scored_as_its_file_is_and_the_run_can_be_studied(tiny_model, tmp_path):
    rows = [
        ROW | {"question": "Is <image 2> darker?", "caption": "A cat.", "left": red(shade), "right": red(200)}
        for shade in (0, 90)
    ]
    mogr.convert(data=pd.DataFrame(rows), out=tmp_path / "copy")
    for name, data in (("frame", pd.DataFrame(rows)), ("file", tmp_path / "copy")):
        mogr.evaluate(model=tiny_model, answer_prefix="", data=data, out=tmp_path / name)
    from_frame, from_file = ((tmp_path / name / "predictions.jsonl").read_text() for name in ("frame", "file"))
    assert from_frame and from_frame == from_file
    mogr.study(runs=[str(tmp_path / "frame")], out=tmp_path / "study")
    assert [run["folder"] for run in json.loads((tmp_path / "study/results.json").read_text())["runs"]] == ["frame"]
