import csv
import io
import json
import threading

import huggingface_hub
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mogr.data.config import DataSettings
from mogr.data.load import load_pool
from tests.data.mock_hub import MockHub


@pytest.fixture
def load():
    return lambda data, **settings: load_pool(DataSettings(data=data, **settings))


@pytest.fixture
def write(tmp_path):
    """Write text or bytes as they are, and rows in the format that the file's name asks for."""

    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(content), path, **options)
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        elif path.suffix in (".csv", ".tsv"):
            with path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, list(content[0]), delimiter="," if path.suffix == ".csv" else "\t")
                writer.writeheader()
                writer.writerows(content)
        else:
            path.write_text(json.dumps(content))
        return path

    return write


@pytest.fixture
def png():
    """A small image, different for each shade."""

    def png(shade=0):
        content = io.BytesIO()
        PIL.Image.new("RGB", (8, 8), (shade, 0, 0)).save(content, "PNG")
        return content.getvalue()

    return png


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folders under `hub` as data sets, to an empty cache."""
    with MockHub(tmp_path / "hub") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub cache [1]"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv("MOGR_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()
