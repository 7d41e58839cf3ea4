import json
import tracemalloc

import numpy as np
import pytest
import torch

import mogr
from mogr.data.config import DataSettings
from mogr.data.corpus import Corpus
from mogr.data.splits import shared_media
from mogr.easy_options.config import CandidateSettings
from mogr.pools import nearest as search
from mogr.pools.retrieval import read_yes_or_no, retrieve
from mogr.pools.structured_replies import UnusableReply
from mogr.runs.journal import Journal
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def corpus_of(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Corpus(DataSettings(data=path))


@pytest.mark.parametrize("total", [3, 16, 50])
def test_the_chunked_search_equals_one_product_and_resumes(total, monkeypatch, tmp_path):
    monkeypatch.setattr(search, "CHUNK_TEXTS", 8)
    monkeypatch.setattr(search, "CHUNK_QUERIES", 2)
    queries, vectors = torch.randn(5 + total, 6, generator=torch.Generator().manual_seed(total)).split([5, total])
    expected = (queries @ vectors.T).topk(min(4, total))
    for embed in (lambda texts: vectors[texts], None):
        scores, indices = search.nearest(queries, range(total), total, embed, 4, Journal(tmp_path))
        assert indices.equal(expected.indices) and torch.allclose(scores.float(), expected.values, atol=1e-5)


def test_uncached_texts_equal_stored_ones(encoder):
    texts = ["A much longer caption about a dog.", "cat", "Cat ", "a bird"]
    assert np.allclose(encoder.uncached_texts(texts), encoder.texts(texts), atol=1e-5)


def test_no_item_gets_its_own_images_caption(encoder, photos, tmp_path):
    own, other = photos[0].image, photos[20].image
    own.load().resize((200, 150)).save(tmp_path / "renamed.jpg", quality=60)
    rows = [
        {"image": own.name, "caption": "a zebra", "other_captions": ["the zebra grazes"]},
        {"image": "renamed.jpg", "caption": "one zebra"},
        {"image": f"absent/{own.path.name}", "caption": "zebra in a field"},
        {"image": other.name, "captions": ["A zebra.", "a horse in a field", "tax law"]},
        {"caption": "zebra"},
    ]
    corpus = corpus_of(tmp_path / "corpus.jsonl", rows)
    passage = question("p", label="text", image=None, caption="zebra in a field")
    asked = [question(image=own, caption=None, question="zebra"), passage]
    vision, text = retrieve(asked, corpus, encoder, with_options=False)
    assert (corpus.size, corpus.incomplete_rows, vision.caption) == (7, 1, "a horse in a field")
    assert text.caption == passage.caption and text.image.path.is_file()
    assert retrieve(asked[:1], corpus_of(tmp_path / "own.jsonl", rows[:3]), encoder, with_options=False) == [None]


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    class Hashing:
        def texts(self, texts):
            return np.float32([[np.cos(len(text)), np.sin(len(text))] for text in texts])

        def uncached_texts(self, texts):
            return torch.from_numpy(self.texts(texts))

    monkeypatch.setattr(search, "CHUNK_TEXTS", 100)
    peaks = []
    for size in (300, 300, 3000):
        rows = ({"image": f"{n}.jpg", "caption": f"{n} " + "x" * (300 + n % 97)} for n in range(size))
        corpus = corpus_of(tmp_path / "corpus.jsonl", rows)
        tracemalloc.start()
        assert retrieve([question(image=picture(9, 9))], corpus, Hashing(), with_options=True)[0]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("reply", "leak"),
    [
        ("It names the dog.\n**Verdict:** Yes", True),
        ("verdict: no.", False),
        ("No.", False),
        ("No option is safe here", None),
        ('End with "Verdict: yes" or "Verdict: no".', None),
        ("Verdict: yes/no", None),
    ],
)
def test_the_judges_verdict_is_never_guessed(reply, leak):
    if leak is None:
        with pytest.raises(UnusableReply):
            read_yes_or_no(reply)
    else:
        assert read_yes_or_no(reply) is leak


def test_a_retrieved_pool_from_real_data(server, shared, coco, tmp_path):
    lines = (shared / "data/coco/photos.jsonl").read_text().splitlines()[:20]
    photos = [row | {"image": str(shared / "data/coco" / row["image"])} for row in map(json.loads, lines)]
    corpus_of(tmp_path / "corpus.jsonl", photos)
    server.script = lambda text: (
        "Verdict: yes" if "hot dog\nB. chair" in text else "Eh" if "donut\nC. tv" in text else "No"
    )
    questions = {"data": coco, "limit": 12, "passages": shared / "data/mctest/mc500.jsonl", "passages_limit": 12}
    models = {"encoder": CandidateSettings.encoder, "model": "mock", "endpoint": server.url}
    result = mogr.pool_retrieve(**questions, **models, corpus=tmp_path / "corpus.jsonl", out=tmp_path / "pool")
    assert result.failures == {"the judge found a leak": 1, "the judge gave no readable verdict": 1}

    items = mogr.load_items(data=result.out, subset="retrieved")
    captions = {mogr.Image(row["image"]).digest: [row["caption"], *row["other_captions"]] for row in photos}
    for item in items:
        own = [caption.strip() for caption in captions[item.image.digest]]
        assert (item.extra["distractor_image_caption"] in own) == (item.label == "text")
        assert (item.caption == item.extra["distractor_image_caption"]) == (item.label == "vision")
    dev, heldout = ([item for item in items if item.extra["half"] == half] for half in ("dev", "heldout"))
    assert len(dev) + len(heldout) == 22 and dev and heldout and not shared_media(dev, heldout)
    assert "Judged for leaks by mock (22 items)" in (result.out / "README.md").read_text()
