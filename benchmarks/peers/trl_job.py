"""Times TRL's SFTTrainer on the job in a JSON file, and writes the outcome over it."""

import json
import sys
import time
from pathlib import Path

import datasets
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor
from trl import SFTConfig, SFTTrainer

path = Path(sys.argv[1])
job = json.loads(path.read_text())
processor = AutoProcessor.from_pretrained(job["model"])
processor.image_processor = processor.image_processor.from_dict(job["image_settings"])
model = AutoModelForImageTextToText.from_pretrained(job["model"], dtype=torch.bfloat16, device_map=job["device"])
model = get_peft_model(model, LoraConfig(**job["lora"]))


def run(rows: list[dict], batch_size: int, step_size: int, learning_rate: float) -> tuple[float, float]:
    """One pass over `rows`, which hold every epoch in order. Gives its time and its first step's loss."""
    columns = {name: [row[name] for row in rows] for name in ("image", "prompt", "completion")}
    config = SFTConfig(
        output_dir=str(path.parent),
        use_cpu=job["device"] == "cpu",
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=step_size // batch_size,
        learning_rate=learning_rate,
        lr_scheduler_type="constant",
        gradient_checkpointing=False,  # On by default, and slower.
        dataloader_num_workers=job["loaders"],
        max_length=None,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    data = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    trainer = SFTTrainer(model, config, train_dataset=data, processing_class=processor)
    start = time.perf_counter()
    trainer.train()
    return time.perf_counter() - start, trainer.state.log_history[0]["loss"]


largest = max(job["batch_sizes"])
run(job["rows"][:1], 1, 1, 0)
batch_size = min(job["batch_sizes"], key=lambda size: run(job["rows"][:largest], size, largest, 0)[0])
seconds, loss = run(job["rows"], batch_size, job["step_size"], job["learning_rate"])
path.write_text(json.dumps({"seconds": seconds, "batch_size": batch_size, "first_loss": loss}))
