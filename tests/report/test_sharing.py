"""What users publish holds no path of their machine."""

import json
import random
import shutil

import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.report.publishing import without_paths

SECRET = "alices home"


def leaks(*places):
    paths = [path for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    assert len(paths) >= len(places)
    words = (*SECRET.split()[:1], "pytest-of")
    return [path for path in paths if any(word.encode() in path.read_bytes() for word in words)]


@pytest.fixture
def home(tmp_path, tiny_model):
    """A model, and questions whose loading makes a note that names their file."""
    home = tmp_path / SECRET
    shutil.copytree(tiny_model, home / "smolvlm-256m")
    data = write_items(draw_pool(40), home / "data", copy_media=True)
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    rows.append(rows[0] | {"uid": "open", "options": ["only"], "correct_index": 0})
    data.write_text("\n".join(map(json.dumps, rows)))
    return home


def test_a_vector_and_its_exports(home):
    model, data = home / "smolvlm-256m", home / "data/items.jsonl"
    trained = mogr.train_vector(model=model, answer_prefix="", data=data, epochs=1, w_grid=[1], out=home / "run")
    assert any(SECRET in note for note in trained.notes), "the terminal still says where the data is"
    scaled = mogr.export(adapter=home / "run/adapter", w=0.5, out=home / "scaled").out
    merged = mogr.export(adapter=home / "run/adapter", w=0.5, merge=True, out=home / "merged").out
    assert leaks(*(home / "run" / name for name in ("adapter", "export", "report.html")), scaled, merged) == []
    assert "items.jsonl" in (scaled / "README.md").read_text()
    assert "base_model:" not in (scaled / "README.md").read_text()
    assert AutoModelForImageTextToText.from_pretrained(merged) and AutoProcessor.from_pretrained(merged).tokenizer

    # The folder's name is a preset's too, which must not be taken for it.
    with pytest.raises(mogr.MogrError, match="local model folder called smolvlm-256m: give its path with --model"):
        mogr.export(adapter=scaled, w=1, merge=True, out=home / "again")
    again = mogr.export(adapter=scaled, w=1, merge=True, model=model, out=home / "again").out
    assert (again / "model.safetensors").read_bytes() == (merged / "model.safetensors").read_bytes()
    scored = mogr.evaluate(model=model, adapter=scaled, data=data, out=home / "scored").out
    assert leaks(again, scored / "report.html") == []


def test_saes_pools_and_reports(home, tiny_matcher):
    given = {"model": home / "smolvlm-256m", "answer_prefix": "", "data": home / "data/items.jsonl"}
    shards = mogr.sae_collect(**given, layers=[1], out=home / "shards").out
    saes = mogr.sae_train(activations=shards, steps=2, k=4, expansion=2, out=home / "saes").out
    release = mogr.sae_release(saes=saes, license="mit", out=home / "release").out
    certified = mogr.pool_certify(**given, rotate=False, out=home / "certified").out
    placebo = mogr.pool_placebo(data=given["data"], out=home / "placebo").out
    audit = mogr.audit(**given, matcher=tiny_matcher, out=home / "audit").out
    assert leaks(release, certified, placebo, saes / "report.html", audit / "report.html") == []


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("Read /srv/bob/q.jsonl, row 3, and /srv/bob/data/.", "Read q.jsonl, row 3, and data/."),
        ("(first: '/a/b/c.csv') 3/4 of v/vt", "(first: 'c.csv') 3/4 of v/vt"),
        ("/a/b has 3/4 and w/o", "b has 3/4 and w/o"),
        ("/srv/_x/.hidden/數據/*.tar", "*.tar"),
        ("org/model, https://example.org/a/b, </think>, 5 /s, a / b", None),
    ],
)
def test_only_paths_are_shortened(text, shared):
    assert without_paths({text: [(text, 1)]}) == {shared or text: [(shared or text, 1)]}


def test_any_folder_is_removed_from_any_sentence(tmp_path):
    rng = random.Random(0)
    for _ in range(200):
        parts = ["".join(rng.choices("ab1 .-_é(),", k=rng.randint(1, 6))) + "x" for _ in range(rng.randint(1, 3))]
        (folder := tmp_path.joinpath(*parts)).mkdir(parents=True, exist_ok=True)
        sentence = rng.choice(["{}", "In {}, 1/2 is left.", 'See "{0}" and ({0}).', "a:\n{}"])
        assert without_paths(sentence.format(folder / "q.csv")) == sentence.format("q.csv")
