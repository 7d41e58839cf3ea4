"""Times lmms-eval on the job in a JSON file, and writes the outcome over it."""

import json
import sys
import time
from pathlib import Path
from unittest.mock import patch

import datasets
import PIL.Image
from lmms_eval.api.task import ConfigurableMessagesTask
from lmms_eval.evaluator import evaluate
from lmms_eval.models.chat.huggingface import Huggingface
from transformers import AutoModelForImageTextToText

path = Path(sys.argv[1])
job = json.loads(path.read_text())

# Two repairs for transformers 5: lmms-eval loads the model without its head, and passes an argument that is gone.
with patch("lmms_eval.models.chat.huggingface.AutoModel", AutoModelForImageTextToText):
    model = Huggingface(job["model"], device=job["device"], device_map=job["device"])
process = type(model.processor).__call__
type(model.processor).__call__ = lambda self, audios, videos, **inputs: process(self, **inputs)

model.processor.image_processor = model.processor.image_processor.from_dict(job["image_settings"])
model.processor.tokenizer.padding_side = "left"
model.clean = lambda: None  # It would drop the weights after each evaluation.
model.processor.chat_template += job["reply_opening"]  # So that one new token is enough.


def messages(row: dict) -> list[dict]:
    caption = [{"type": "text", "text": row["before"]}] if row["before"] else []
    image = {"type": "image", "url": PIL.Image.open(row["image"]).convert("RGB")}
    return [{"role": "user", "content": [*caption, image, {"type": "text", "text": row["after"]}]}]


def run(rows: list[dict], batch_size: int) -> tuple[float, list[str]]:
    table = path.with_name(f"rows{len(rows)}.jsonl")
    datasets.Dataset.from_list(rows).to_json(table)
    config = {
        "task": "photos",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(table)}, "cache_dir": str(path.parent)},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_messages": messages,
        "doc_to_visual": lambda _: [],
        "doc_to_text": "after",
        "doc_to_target": "letter",
        "generation_kwargs": {"max_new_tokens": 1, "temperature": 0},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    task = ConfigurableMessagesTask(config=config, model_name="huggingface")
    model.batch_size_per_gpu, model.task_dict = batch_size, {"photos": task.dataset}
    start = time.perf_counter()
    samples = evaluate(model, {"photos": task}, bootstrap_iters=0, log_samples=True)["samples"]["photos"]
    return time.perf_counter() - start, [sample["filtered_resps"][0].strip() for sample in samples]


run(job["rows"][:1], 1)
batch_size = min(job["batch_sizes"], key=lambda size: run(job["rows"][: max(job["batch_sizes"])], size)[0])
seconds, letters = run(job["rows"], batch_size)
path.write_text(json.dumps({"seconds": seconds, "batch_size": batch_size, "letters": letters}))
