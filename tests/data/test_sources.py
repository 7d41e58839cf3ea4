import datasets
import huggingface_hub
import pyarrow as pa
import pytest

import mogr
from mogr.data.config import DataSettings
from mogr.data.corpus import Corpus
from mogr.data.load import load_checked_pool
from mogr.data.pairs import stream_pairs
from mogr.data.release import write_release
from mogr.data.tables.record import Record
from mogr.errors import MogrError
from tests.plain import picture, question

CARD = """---
configs:
- config_name: cn
  data_files:
  - {split: dev, path: cn/dev-*}
- config_name: en
  data_files:
  - {split: dev, path: en/dev-*}
  - {split: test, path: en/test-*}
---
"""


def rows(question, **fields):
    return [{"question": question, "choices": ["x", "y"], "answer": "B", **fields}]


@pytest.fixture
def loose(write, png):
    """A data set whose two splits each have six images in files of their own, and a script."""
    write("hub/me/loose/README.md", "---\nconfigs:\n- config_name: default\n---\n")
    write("hub/me/loose/loose.py", "raise SystemExit")
    for split in ("train", "test"):
        names = [f"{split}/[{number}].png" for number in range(6)]
        write(f"hub/me/loose/{split}.jsonl", [row for name in names for row in rows("?", image=name)])
        for number, name in enumerate(names):
            write(f"hub/me/loose/{name}", png(number))


def test_a_known_name_fetches_only_its_usual_split_and_config(hub, write, load):
    repo = "hub/lmms-lab-encoder/MMBench"
    write(f"{repo}/README.md", CARD)
    for part in ("cn/dev", "en/dev", "en/test"):
        write(f"{repo}/{part}-00000-of-00001.parquet", rows(part))
    assert [(item.question, item.split) for item in load("MMBench").items] == [("en/dev", "val")]
    assert set(hub.downloaded) == {"README.md", "en/dev-00000-of-00001.parquet"}
    assert load("mmbench", split="test").items[0].question == "en/test"
    assert load("mmbench", subset="cn").items[0].question == "cn/dev"
    with pytest.raises(MogrError, match=r"--subset must name one .* choose from cn, en"):
        load("lmms-lab-encoder/MMBench")
    with pytest.raises(MogrError, match=r"'train' is no split .* choose from val, test"):
        load("mmbench", split="train")


def test_without_a_card_file_names_give_the_splits(hub, write, load):
    for split in ("train", "validation"):
        write(f"hub/me/quiz/data/{split}-00000-of-00001-abc.parquet", rows(split))
    [item] = load("me/quiz", split="val").items
    assert set(hub.downloaded) == {"data/validation-00000-of-00001-abc.parquet"}
    assert load("me/quiz").items[1] == item


def test_image_files_come_with_a_hub_table(hub, write, load, png):
    write("hub/me/quiz/quiz.csv", rows("?", image="img/a.png"))
    write("hub/me/quiz/img/a.png", png())
    assert load("me/quiz").items[0].image.read() == png()


def test_only_the_images_of_the_rows_in_use_are_fetched_and_no_script(hub, loose, load, png):
    assert [item.image.read() for item in load("me/loose", split="test", limit=2).items] == [png(0), png(1)]
    assert sorted(hub.downloaded) == ["README.md", "test.jsonl", "test/[0].png", "test/[1].png"]
    hub.downloaded.clear()
    assert [item.image.read() for item in load("me/loose", split="train").items] == list(map(png, range(6)))
    assert sorted(hub.downloaded) == ["train.jsonl", *(f"train/[{number}].png" for number in range(6))]


def test_offline_what_was_fetched_loads_and_nothing_is_silently_missing(hub, loose, load, monkeypatch):
    items = load("me/loose", split="test", limit=2).items
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load("me/loose", split="test", limit=2).items == items
    for settings, name in (({}, "train.jsonl"), ({"split": "test", "limit": 3}, r"test/\[2\].png")):
        with pytest.raises(MogrError, match=f"{name} of me/loose is not on disk and cannot be fetched"):
            load("me/loose", **settings)


def test_an_arrow_cell_that_only_names_its_image_fetches_it(hub, write, load, png, tmp_path):
    write("hub/me/saved/pictures/a.png", png(3))
    cells = {"question": ["?"], "options": [["x", "y"]], "correct_index": [0]}
    image = pa.array([{"bytes": None, "path": "pictures/a.png"}], datasets.Image().pa_type)
    table = pa.table(cells | {"image": image})
    with pa.ipc.new_stream(tmp_path / "hub/me/saved/test.arrow", table.schema) as file:
        file.write_table(table)
    assert load("me/saved").items[0].image.read() == png(3)


def test_a_failed_download_is_no_broken_row(hub, loose):
    hub.forbidden.add("test/[3].png")
    with pytest.raises(MogrError, match=r"\[3\].png of me/loose is not on disk .*403"):
        load_checked_pool(DataSettings(data="me/loose", split="test", skip_broken=True))


def test_files_that_are_still_on_the_hub_count_as_present(hub, write, load, png):
    question = {"question": "?", "qid": 1, "type": "CW", "frame_count": 1, "video": 7, "answer": 0}
    write("hub/me/clips/test.csv", [question | {f"a{number}": f"o{number}" for number in range(5)}])
    write("hub/me/clips/map_vid_vidorID.json", {"7": "0001/7"})
    write("hub/me/clips/0001/7.mp4", b"film")
    assert load("me/clips", split="test").items[0].video.path.read_bytes() == b"film"

    write("hub/me/two/quiz.csv", rows("?", image="a.png", figure="b.png"))
    for name in ("a.png", "b.png"):
        write(f"hub/me/two/{name}", png())
    with pytest.raises(MogrError, match="'figure' holds images that the model would not see"):
        load("me/two")


def test_a_released_pool_reads_from_the_hub_as_it_does_from_disk(hub, load, tmp_path):
    items = [question(split, image=picture(9, 9, n), split=split) for n, split in enumerate(("train", "test"))]
    write_release(items, tmp_path / "hub/me/pool", [])
    for item in items:
        [found] = load("me/pool", split=item.split).items
        assert found.uid == item.uid and found.image.digest == found.image.published_digest == item.image.digest
        assert sum(name.endswith(".png") for name in hub.downloaded) == 1
        hub.downloaded.clear()


def test_a_cards_patterns_mean_what_they_mean_to_datasets(write, load, tmp_path):
    card = "---\nconfigs:\n- {config_name: a, data_dir: data, data_files: [{split: test, path: '%s'}]}\n---\n"
    for name in ("data/top", "data/old/inner", "outside"):
        write(f"[set]/{name}.csv", rows(name))
    for pattern, found in (("./*.csv", ["data/top"]), ("**/*.csv", ["data/top", "data/old/inner"])):
        write("[set]/README.md", card % pattern)
        assert [item.question for item in load(tmp_path / "[set]").items] == found
    write("[set]/README.md", card % "../../*.csv")
    with pytest.raises(MogrError, match="not inside the data set"):
        load(tmp_path / "[set]")


def test_a_streamed_corpus_fetches_only_the_images_that_are_chosen(hub, write, png, monkeypatch):
    records = []
    for number in range(3):
        write(f"hub/me/pairs/{number}.png", png(number))
        image = {"bytes": None, "path": f"hf://datasets/me/pairs@{'c' * 40}/{number}.png"}
        records.append(Record(f"row {number}", {"image": image, "caption": f"Photo {number}"}))
    monkeypatch.setattr("mogr.data.pairs._hub_records", lambda _: iter(records))
    monkeypatch.setattr(huggingface_hub.HfFileSystem, "cachable", False)
    corpus = Corpus(settings := DataSettings(data="me/pairs"))
    assert corpus.size == 3 and not hub.downloaded
    assert corpus.pairs_at({1})[1].image.read() == png(1) and hub.downloaded == ["1.png"]
    hub.forbidden.add("2.png")
    with pytest.raises(MogrError, match=r"2\.png is not on disk"):
        list(stream_pairs(settings))


def test_moground_is_fetched_whole_into_a_folder_to_fill(hub, write, load):
    ids = {"uid": "u", "candidate_id": "c", "seed_id": "s", "rationale": "r", "correct_index": 0}
    write("hub/LuckerZ/MoGround/moground_human/items.jsonl", rows("?", **ids, image="images/dci/1.jpg"))
    write("hub/LuckerZ/MoGround/prepare_images.py", "")
    pool = load("moground")
    assert pool.format == "moground"
    assert (pool.items[0].image.path.parents[2] / "prepare_images.py").is_file()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("mmstar", r"Lin-Chen/MMStar .* cannot be fetched from the hub \(.*404"),
        ("data/typo.jsonl", "is not a file, a folder, a hub id, or one of drawn, moground"),
    ],
)
def test_data_that_cannot_be_found(data, message, hub, load):
    with pytest.raises(MogrError, match=message):
        load(data)


def test_a_folder_gives_all_its_tables_and_names_the_other_files(write, load, tmp_path):
    write("train.csv", rows("a"))
    write("test/more.json", rows("b"))
    write("LICENSE.txt", 'Terms\n"As is" and so on\n')
    pool = load(tmp_path)
    assert [(item.uid, item.split) for item in pool.items] == [("train-1", "train"), ("test/more-1", "test")]
    assert "LICENSE.txt" in pool.notes[0]
    assert load(tmp_path / "train.csv").items[0].split is None


def test_what_datasets_saved_to_disk(tmp_path):
    images = [picture(9, 9, seed) for seed in range(2)]
    cells = [{"bytes": image.read(), "path": None} for image in images]
    table = datasets.Dataset.from_list([row for cell in [*cells, None] for row in rows("Q?", image=cell)])
    table = table.cast_column("image", datasets.Image())
    datasets.DatasetDict(train=table.select([0]), validation=table).save_to_disk(tmp_path / "saved")
    items = mogr.load_items(data=tmp_path / "saved", split="val")
    assert [item.image and item.image.digest for item in items] == [*(image.digest for image in images), None]
    assert {item.answer for item in items} == {"y"} and len(mogr.load_items(data=tmp_path / "saved")) == 4
    (tmp_path / "cut.arrow").write_bytes(b"nothing")
    with pytest.raises(MogrError, match=r"cut\.arrow"):
        mogr.load_items(data=tmp_path / "cut.arrow")
