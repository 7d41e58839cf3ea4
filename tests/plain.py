"""The slow, obvious computations that the fast paths are held to, and items to try them on."""

import io

import numpy as np
import PIL.Image
import torch

from mogr import Image, Item
from mogr.models.layouts import Layout

TOLERANCE = 1e-5
OWN_LAYOUT = Layout(
    "{{ hint }}\n{{ question }}\n{{ image }}Choix : "
    "{% for label, text in options %}({{ label }}) {{ text }}{{ ' | ' if not loop.last }}{% endfor %}\n"
    "{% if caption %}Légende : {{ caption }}\n{% endif %}Réponds en bref.",
    system_prompt="Sois bref.",
)
"""Text on both sides of the image, the caption after the options, and a request in the user's own words."""


def picture(width, height, seed=0):
    """Coarse coloured blocks, which survive resizing."""
    blocks = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    content = io.BytesIO()
    PIL.Image.fromarray(blocks).resize((width, height), PIL.Image.Resampling.NEAREST).save(content, "PNG")
    return Image(f"{width}x{height}-{seed}", content.getvalue)


def question(uid="q", **fields):
    usual = {"question": "Which one?", "options": ("cat", "dog", "eel"), "correct_index": 1, "caption": "A cat."}
    return Item(uid=uid, **({"image": picture(60, 60)} | usual | fields))


def mixed_items():
    """Unequal lengths, option counts and image sizes; the first two share an image and a caption."""
    return [
        question("a"),
        question("b", question="And which one, of all these, is the largest?", options=("x", "y"), correct_index=0),
        question("c", image=picture(130, 100, 1), caption="Long ago, far away. " * 4, options=tuple("vwxyz")),
        question("d", image=picture(90, 100, 2), label="text", hint="Think of pets."),
    ]


def three_images():
    """The question places the third image and an option the first. The other two markers are only text."""
    return question(
        "three",
        image=None,
        images=[picture(60, 60), picture(130, 100, 1), picture(90, 140, 2)],
        question="Is <image 3> like <image 9>?",
        options=("<image 1>", "no", "maybe"),
        caption="A cat, as in <image 1>.",
    )


def plain_inputs(processor, text, **pixels):
    bos = processor.tokenizer.bos_token
    special = not (bos and text.startswith(bos))
    inputs = processor(text=[text], **pixels, add_special_tokens=special, return_tensors="pt")
    return inputs.to(torch.float32)  # Llama 4's pixels come in bfloat16.


@torch.no_grad()
def plain_logits(model, processor, prediction, image=None, **pixels):
    """The letters' logits from one transformers forward, from pixels."""
    if image and prediction.condition != "t":
        pixels["images"] = [[each.load() for each in ([image] if isinstance(image, Image) else image)]]
    inputs = plain_inputs(processor, prediction.prompt, **pixels)
    return model(**inputs, logits_to_keep=1).logits[0, -1, prediction.token_ids]


def logits(predictions):
    return torch.tensor([logit for prediction in predictions for logit in prediction.logits])


def gap(first, second):
    return float((torch.as_tensor(first) - torch.as_tensor(second)).abs().max())
