"""Benchmarks of which no file is at hand, on rows with their published columns, from a mock of the hub."""

import base64

import datasets
import pytest
import yaml

from mogr.data.native import write_items
from mogr.data.tables import parquet
from mogr.errors import MogrError


@pytest.fixture
def image(png):
    return lambda shade=0: {"bytes": png(shade), "path": None}


@pytest.fixture
def publish(hub, write):
    """Put tables on the hub, by config and split, with the card that lists them."""

    def publish(repo, configs):
        listed = [
            {"config_name": name, "data_files": [{"split": split, "path": f"{name}/{split}-*"} for split in splits]}
            for name, splits in configs.items()
        ]
        write(f"hub/{repo}/README.md", f"---\n{yaml.dump({'configs': listed})}---\n")
        for name, splits in configs.items():
            for split, rows in splits.items():
                write(f"hub/{repo}/{name}/{split}-00000-of-00001.parquet", rows)

    return publish


def shades(item):
    return [image.load().getpixel((0, 0))[0] for image in item.images]


@pytest.fixture
def mmmu(image):
    def row(uid, question="What is <image 1>?", options="['a', \"b's\"]", images=(1,), **cells):
        pictures = {f"image_{number}": image(number) if number in images else None for number in range(1, 8)}
        fields = {"id": uid, "question": question, "options": options, "explanation": "See <image 2>.", **pictures}
        return fields | {"img_type": "['Tables']", "answer": "B", "topic_difficulty": "Easy"} | cells

    return row


def test_mmmu_by_name_is_every_subjects_validation_split(publish, mmmu, load, hub, tmp_path):
    kind = {"question_type": "multiple-choice", "subfield": "s"}
    publish(
        "MMMU/MMMU",
        {
            subject: {
                "dev": [mmmu(f"dev_{subject}_1", **kind)],
                "validation": [
                    mmmu(f"validation_{subject}_1", **kind),
                    mmmu(f"validation_{subject}_2", options="[]", **kind | {"question_type": "open"}),
                ],
                "test": [mmmu(f"test_{subject}_1", answer="?", **kind)],
            }
            for subject in ("Art_Theory", "Math", "Music")
        },
    )
    assert len(load("mmmu", limit=1).items) == 1
    assert hub.downloaded == ["README.md", "Art_Theory/validation-00000-of-00001.parquet"]
    pool = load("MMMU")
    assert [(item.extra["category"], item.split, item.answer) for item in pool.items] == [
        (subject, "val", "b's") for subject in ("Art_Theory", "Math", "Music")
    ]
    assert pool.format == "mmmu" and pool.notes[0].startswith("Skipped 3 rows: an open-ended question")
    assert [item.uid for item in load("mmmu", subset="Math,Music", split="development").items] == [
        "dev_Math_1",
        "dev_Music_1",
    ]
    with pytest.raises(MogrError, match="say --split development or --split val"):
        load("mmmu", split="dev")
    with pytest.raises(MogrError, match="test answers are often hidden"):
        load("mmmu", split="test")
    with pytest.raises(MogrError, match="choose from Art_Theory, Math, Music, all"):
        load("MMMU/MMMU")
    (tmp_path / "hub/MMMU/MMMU/README.md").unlink()
    assert load(tmp_path / "hub/MMMU/MMMU", split="validation").items[0].uid == "validation_Art_Theory_1"


def test_vlmevalkits_mmmu_keeps_dev_out_of_validation(write, load):
    row = {"question": "?", "A": "x", "B": "y", "answer": "A", "subfield": "s"}
    splits = enumerate(("dev", "validation"))
    path = write("MMMU_DEV_VAL.tsv", [row | {"index": n, "id": f"{name}_Art_1", "split": name} for n, name in splits])
    assert [item.uid for item in load(path, split="val").items] == ["1"]
    with pytest.raises(MogrError, match="say --split development or --split val"):
        load(path, split="dev")


def test_mmmu_pro_matches_images_by_number_and_shows_only_those_mentioned(publish, mmmu, image, load, tmp_path):
    rows = [
        mmmu("validation_Art_1", "<image 4> or <image 1>?", "['<image 3>', '<image 4>']", (1, 2, 3, 4), subject="Art"),
        mmmu("test_Art_2", images=(1, 2), options="[['x', 'y', 'z']]", subject="Art"),
        mmmu("test_Art_3", "Which?", images=(1, 2), options=str(list("abcdefghijkl")), answer="L", subject="Art"),
    ]
    vision = [{"id": "test_Art_2", "image": image(), "options": "['x', 'y']", "answer": "A", "subject": "Art"}]
    publish("MMMU/MMMU_Pro", {"standard (10 options)": {"test": rows}, "vision": {"test": vision}})
    pool = load("mmmu-pro")
    assert [(item.question, item.answer, shades(item), item.split) for item in pool.items] == [
        ("<image 3> or <image 1>?", "<image 3>", [1, 3, 4], "test"),
        ("What is <image 1>?", "y", [1], "test"),
        ("Which?", "l", [1, 2], "test"),
    ]
    converted = load(write_items(pool.items, tmp_path / "copy", copy_media=True)).items
    assert [(item.options, shades(item)) for item in converted] == [(item.options, shades(item)) for item in pool.items]
    with pytest.raises(MogrError, match="the question is inside the image"):
        load("mmmu-pro", subset="vision")


def test_blink_asks_with_its_explanation_and_keeps_its_images_in_order(publish, image, load):
    prompt = (
        "The first is the reference. Which fits?\nSelect from the following choices.\n\n(A) the second\n(B) the third\n"
    )
    row = {"question": "Which fits?", "sub_task": "Jigsaw", "choices": ["the second", "the third"], "prompt": prompt}
    row |= {"image_1": image(1), "image_2": image(2), "image_3": image(3), "image_4": None}
    splits = {"val": [row | {"idx": "val_Jigsaw_1", "answer": "(B)"}], "test": [row | {"idx": "t", "answer": "hidden"}]}
    publish("BLINK-Benchmark/BLINK", {"Jigsaw": splits})
    [item] = load("blink").items
    assert (item.uid, item.question, item.answer, shades(item), item.extra) == (
        "val_Jigsaw_1",
        "The first is the reference. Which fits?",
        "the third",
        [1, 2, 3],
        {"category": "Jigsaw"},
    )
    with pytest.raises(MogrError, match=r"no answer.*test answers are often hidden"):
        load("blink", split="test")


def test_cv_bench_with_its_images_inside_or_beside_it(publish, image, write, png, load):
    row = {"idx": 0, "type": "2D", "task": "Count", "question": "How many?", "choices": ["3", "2", "1"]}
    row |= {"answer": "(C)", "prompt": "How many? Select.", "filename": "img/a.png", "source": "COCO"}
    row["source_filename"] = str(write("coco/1.jpg", png()))
    both = [row | {"image": image(5)}, row | {"type": "3D", "image": image(5)}]
    publish("nyu-visionx/CV-Bench", {"default": {"test": both}, "2D": {"test": both[:1]}})
    write("img/a.png", png(5))
    for pool, uids in ((load("cv-bench"), ["2D-0", "3D-0"]), (load(write("test_2d.jsonl", [row])), ["2D-0"])):
        assert [(item.uid, item.question, item.answer, shades(item)) for item in pool.items] == [
            (uid, "How many?", "1", [5]) for uid in uids
        ]


def test_ai2d_counts_from_zero_even_among_numbers(publish, image, load):
    rows = [{"question": "?", "options": ["1", "2", "B"], "answer": answer, "image": image()} for answer in "1110"]
    publish("lmms-lab-encoder/ai2d", {"default": {"test": rows}})
    for data in ("ai2d", datasets.Dataset.from_list(rows)):
        pool = load(data)
        assert (pool.format, [item.answer for item in pool.items]) == ("ai2d", ["2", "2", "2", "1"])
    with pytest.raises(MogrError, match="--answer-format"):  # Nothing shows that these rows are AI2D's.
        load(rows[:3])


def test_mmvp_as_its_authors_publish_it_and_joined(hub, write, image, png, load):
    rows = [
        {"Index": number, "Question": "Open?", "Options": "(a) Open (b) Closed", "Correct Answer": answer}
        for number, answer in ((1, "(a)"), (2, "(b)"))
    ]
    write("hub/MMVP/MMVP/Questions.csv", rows)
    for number in (1, 2):
        write(f"hub/MMVP/MMVP/MMVP Images/{number}.jpg", png(number))
    for data in ("mmvp", write("joined.parquet", [row | {"image": image(row["Index"])} for row in rows])):
        pool = load(data)
        assert (pool.format, [(item.answer, shades(item)) for item in pool.items]) == (
            "mmvp",
            [("Open", [1]), ("Closed", [2])],
        )


def test_mme_realworld_in_its_three_forms(publish, write, png, load, monkeypatch):
    options, encoded = ["(A) left", "\uff08B\uff09right", "C) up"], base64.b64encode(png(7)).decode()
    row = {"index": 3, "question": "Where?", "answer": "B", "category": "Perception/OCR", "l2-category": "signs"}
    hub_row = row | {"multi-choice options": options, "bytes": encoded}
    publish("yifanzhang114/MME-RealWorld-lite-lmms-eval", {"default": {"train": [hub_row]}})
    write("a.png", png(7))
    original = {
        "Question_id": "p/1",
        "Image": "a.png",
        "Text": "Where?",
        "Answer choices": options,
        "Ground truth": "B",
    }
    asked, stream = [], parquet._stream
    monkeypatch.setattr(parquet, "_stream", lambda *args: asked.extend(args[2]) or stream(*args))
    pools = [load("mme-realworld-lite")]
    assert "bytes" not in asked
    kit = write("Lite.tsv", [row | {"multi-choice options": str(options), "image": encoded}])
    pools += map(load, (kit, write("MME.json", [original]), datasets.Dataset.from_list([hub_row]), [hub_row]))
    for pool in pools:
        [item] = pool.items
        assert (pool.format, item.options[:2], item.answer, shades(item)) == (
            "mme-realworld",
            ("left", "right"),
            "right",
            [7],
        )
    with pytest.raises(MogrError, match="the answer is B, and that label stands in the place of option A"):
        load([hub_row | {"multi-choice options": ["(B) x", "(A) y"]}])


def test_vstar_is_read_from_its_table_and_not_from_the_files_beside_its_images(hub, write, png, load, tmp_path):
    text = "What colour?\n(A) red\n(B) blue\nAnswer with the option's letter from the given choices directly."
    row = {"image": "direct/a.jpg", "text": text, "category": "direct", "question_id": "0", "label": "B"}
    write("hub/craigwu/vstar_bench/test_questions.jsonl", [row])
    write("hub/craigwu/vstar_bench/direct/a.jpg", png(4))
    write("hub/craigwu/vstar_bench/direct/a.json", {"question": "What colour?", "options": ["Blue.", "Red."]})
    saved = write("hub/craigwu/vstar_bench/.saved.csv", [row | {"text": text.replace("r with", "r\xa0with")}])
    saved.write_text(f"My copy\n{saved.read_text()}")
    for data in ("V*Bench", tmp_path / "hub/craigwu/vstar_bench", saved):
        [item] = load(data).items
        assert (item.question, item.options, item.answer, item.label, shades(item)) == (
            "What colour?",
            ("red", "blue"),
            "blue",
            "vision",
            [4],
        )


def test_pope_is_two_options_in_its_three_forms(publish, image, write, png, load, tmp_path):
    asked = [("random", "yes"), ("popular", "no")]
    row = {"question_id": "1", "question": "A cat?"}
    rows = [row | {"id": name, "answer": answer, "image": image(6), "category": name} for name, answer in asked]
    publish("lmms-lab/POPE", {"default": {"test": rows}})
    write("coco/val2014/COCO_1.jpg", png(6))
    for name, answer in asked[::-1]:
        line = {"question_id": 1, "image": "COCO_1.jpg", "text": "A cat?", "label": answer}
        write("line.jsonl", [line]).rename(tmp_path / f"coco/coco_pope_{name}.json")
    cells = (base64.b64encode(png(6)).decode(), "0")
    kit = [
        {"index": index, "question": "A cat?", "answer": answer.title(), "category": name, "image": cells[index]}
        for index, (name, answer) in enumerate(asked)
    ]
    for data in ("pope", tmp_path / "coco", write("POPE.tsv", kit)):
        items = load(data).items
        assert {(item.extra["category"], item.answer) for item in items} == {("random", "Yes"), ("popular", "No")}
        assert [(item.question, item.options, shades(item)) for item in items] == [("A cat?", ("Yes", "No"), [6])] * 2


def test_only_a_table_that_is_all_yes_and_no_gets_those_options(load):
    rows = [{"question": "?", "answer": answer} for answer in ("YES", None, " no")]
    assert [item.correct_index for item in load(rows).items] == [0, 1]
    assert load([{"question": "?\nA. no\nB. yes", "answer": "yes"}]).items[0].options == ("no", "yes")
    with pytest.raises(MogrError, match="no options in the question"):
        load([*rows, {"question": "?", "answer": "a cat"}])
