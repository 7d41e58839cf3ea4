import shutil
from fnmatch import fnmatch

import datasets
import huggingface_hub
import pytest

import mogr
from mogr.errors import MogrError
from tests.plain import picture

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
def downloaded(tmp_path, monkeypatch):
    """Serves the folders under `hub` as data sets, and collects the names of the files fetched."""
    names = set()

    def snapshot_download(repo, *, repo_type, allow_patterns, local_dir):
        remote, local = tmp_path / "hub" / repo, local_dir or tmp_path / "snapshot" / repo
        if not remote.is_dir():
            raise OSError("Repository not found")
        for path in filter(lambda path: path.is_file(), remote.rglob("*")):
            name = path.relative_to(remote)
            if any(fnmatch(str(name), pattern) for pattern in allow_patterns):
                (local / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, local / name)
                names.add(str(name))
        return str(local)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return names


def test_a_known_name_fetches_only_its_usual_split_and_config(downloaded, write, load):
    repo = "hub/lmms-lab-encoder/MMBench"
    write(f"{repo}/README.md", CARD)
    for part in ("cn/dev", "en/dev", "en/test"):
        write(f"{repo}/{part}-00000-of-00001.parquet", rows(part))
    assert [(item.question, item.split) for item in load("MMBench").items] == [("en/dev", "val")]
    assert downloaded == {"README.md", "en/dev-00000-of-00001.parquet"}
    assert load("mmbench", split="test").items[0].question == "en/test"
    assert load("mmbench", subset="cn").items[0].question == "cn/dev"
    with pytest.raises(MogrError, match=r"--subset must name one .* choose from cn, en"):
        load("lmms-lab-encoder/MMBench")
    with pytest.raises(MogrError, match=r"'train' is no split .* choose from val, test"):
        load("mmbench", split="train")


def test_without_a_card_file_names_give_the_splits(downloaded, write, load):
    for split in ("train", "validation"):
        write(f"hub/me/quiz/data/{split}-00000-of-00001-abc.parquet", rows(split))
    [item] = load("me/quiz", split="val").items
    assert downloaded == {"data/validation-00000-of-00001-abc.parquet"}
    assert load("me/quiz").items[1] == item


def test_image_files_come_with_a_hub_table(downloaded, write, load, png):
    write("hub/me/quiz/quiz.csv", rows("?", image="img/a.png"))
    write("hub/me/quiz/img/a.png", png())
    assert load("me/quiz").items[0].image.read() == png()


def test_moground_is_fetched_whole_into_a_folder_to_fill(downloaded, write, load):
    ids = {"uid": "u", "candidate_id": "c", "seed_id": "s", "rationale": "r", "correct_index": 0}
    write("hub/LuckerZ/MoGround/moground_human/items.jsonl", rows("?", **ids, image="images/dci/1.jpg"))
    write("hub/LuckerZ/MoGround/prepare_images.py", "")
    pool = load("moground")
    assert pool.format == "moground"
    assert (pool.items[0].image.path.parents[2] / "prepare_images.py").is_file()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("mmstar", r"Lin-Chen/MMStar .* cannot be fetched from the hub \(Repository not found\)"),
        ("data/typo.jsonl", "is not a file, a folder, a hub id, or one of drawn, moground"),
    ],
)
def test_data_that_cannot_be_found(data, message, downloaded, load):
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
