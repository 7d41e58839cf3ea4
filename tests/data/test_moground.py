import hashlib
import io

import PIL.Image
import pytest

from mogr.data.media import check_media
from mogr.data.native import write_items
from mogr.errors import MogrError


@pytest.fixture
def release(write, png, tmp_path):
    def row(uid, source, **fields):
        question = {"question": "?", "options": ["x", "y"], "correct_index": 1, "label": "vision", "caption": "c"}
        ids = {"uid": uid, "candidate_id": "c", "seed_id": "s", "rationale": "r"}
        return {**ids, **question, "domain": source, "image": f"images/{source}/1.png", **fields}

    base = [row(split, "cc3m", split=split, pass_v=True) for split in ("train", "val", "test")]
    write("moground_base/items.jsonl", base)
    write("moground_base/splits/val.jsonl", base[1:2])
    write("moground_human/items.jsonl", [row("human", "dci")])
    write("moground_retrieved/items.jsonl", [row(half, "aokvqa", half=half) for half in ("dev", "heldout")])
    digest = hashlib.sha256(png()).hexdigest()
    write(
        "images/MANIFEST.jsonl",
        [{"file": f"{name}/1.png", "source": name, "sha256": digest} for name in ("cc3m", "dci", "aokvqa")],
    )
    write("images/cc3m/1.png", png())
    return tmp_path


def test_splits_follow_the_papers_protocol(release, load):
    assert [(item.extra["pool"], item.extra.get("half"), item.split) for item in load(release).items] == [
        ("base", None, "train"),
        ("base", None, "val"),
        ("base", None, "test"),
        ("human", None, "test"),
        ("retrieved", "dev", "val"),
        ("retrieved", "heldout", "test"),
    ]


@pytest.mark.parametrize(
    ("path", "settings", "uids"),
    [
        (".", {"subset": "human"}, ["human"]),
        (".", {"split": "validation"}, ["val", "dev"]),
        ("moground_retrieved", {}, ["dev", "heldout"]),
        ("moground_base/splits/val.jsonl", {}, ["val"]),
    ],
)
def test_a_part_finds_its_images_from_the_root(release, load, path, settings, uids):
    items = load(release / path, **settings).items
    assert [item.uid for item in items] == uids
    assert {item.image.path.parents[2] for item in items} == {release}


def test_missing_images_are_counted_by_source_with_the_way_to_get_them(release, load):
    pool = load(release)
    downloads, local, domains, _ = pool.notes
    assert downloads.startswith("aokvqa: 1 of 1 images are missing") and downloads.endswith("--sources aokvqa.")
    assert "--sources dci --from" in local
    assert "--domains cc3m" in domains
    with pytest.raises(MogrError, match=r"dci/1.png is missing.*prepare_images.py"):
        check_media(pool.items)


def test_present_images_are_held_to_the_manifest(release, load, write, png):
    write("images/dci/1.png", png())
    pool = load(release, domains=["dci"])
    check_media(pool.items)
    assert not any("missing" in note for note in pool.notes)
    write("images/dci/1.png", png(1))
    with pytest.raises(MogrError, match="differs from the one in its manifest"):
        check_media(load(release, domains=["dci"]).items)


@pytest.mark.parametrize("source", ["cc3m", "aokvqa"])
def test_images_that_the_releases_script_encodes_anew_pass(source, release, load, write):
    def jpeg(side, quality):
        content = io.BytesIO()
        PIL.Image.effect_mandelbrot((side, side), (-2, -1, 1, 1), 50).save(content, "JPEG", quality=quality)
        return content.getvalue()

    def check(content):
        write(f"images/{source}/1.png", content)
        check_media(load(release, domains=[source]).items)

    listed, fetched = jpeg(400, 90), jpeg(400, 95)
    entry = {"file": f"images/{source}/1.png", "sha256": hashlib.sha256(listed).hexdigest(), "bytes": len(listed)}
    write("images/MANIFEST.jsonl", [entry])
    check(fetched)
    with pytest.raises(MogrError, match="differs from the one in its manifest"):
        check(jpeg(16, 95))
    with pytest.raises(MogrError, match="truncated"):
        check(fetched[: len(fetched) // 2])


def test_a_converted_release_reads_back_the_same(release, load):
    items = load(release).items
    assert load(write_items(items, release / "out", copy_media=False)).items == items
