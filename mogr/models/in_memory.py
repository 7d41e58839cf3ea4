"""A model that the user has loaded already, in the form in which settings hold it."""

from pathlib import Path
from typing import Any, Self

from mogr.errors import MogrError


class InMemoryModel(str):
    """The name of a loaded model, which carries the model and its processor along.

    Being a string, it serves wherever a model is only named, as in `run.json`, a report or a default folder.

    Args:
        model: A transformers model, which may be wrapped by peft or by `torch.compile`.
        processor: Its processor or, for a language model, its tokenizer.
    """

    model: Any
    """The transformers model, without those wrappers. Any adapters are inside it."""
    processor: Any

    def __new__(cls, model: Any, processor: Any) -> Self:
        model = _unwrapped(model)
        if not hasattr(processor, "apply_chat_template"):
            given = "" if processor is None else f", not a {type(processor).__name__}"
            raise MogrError(f"a loaded model needs processor=, as AutoProcessor.from_pretrained returns it{given}")
        name = model.name_or_path or type(model).__name__
        self = super().__new__(cls, Path(name).resolve() if model.name_or_path and Path(name).is_dir() else name)
        self.model, self.processor = model, processor
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # A copy, such as a run's record takes, is the name alone.

    def placement(self) -> dict[str, str]:
        """Return the model's `device` and `dtype`, as the settings of those names spell them."""
        devices = sorted({str(weight.device) for weight in self.model.parameters()})
        if len(devices) > 1 or devices == ["meta"]:
            raise MogrError(
                f"the weights of {self} are on {' and '.join(devices)}, and a loaded model must be whole on one "
                "device. To split a model over several, give its name or folder, with devices= and fsdp=True"
            )
        return {"device": devices[0], "dtype": str(self.model.dtype).removeprefix("torch.")}


def _unwrapped(given: Any) -> Any:
    from transformers import PreTrainedModel  # A model that is only named never gets here, so `--help` stays quick.

    model = getattr(given, "_orig_mod", given)
    if hasattr(type(model), "get_base_model"):
        config = model.active_peft_config
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise MogrError("mogr cannot run prompt tuning, prefix tuning or aLoRA, which act outside a model's layers")
        return _unwrapped(model.get_base_model())
    if not isinstance(model, PreTrainedModel):
        raise MogrError(
            f"model must be a preset, a hub id, a folder or a loaded transformers model, "
            f"not an object of type {type(given).__name__}"
        )
    if not model.can_generate():
        raise MogrError(f"a {type(model).__name__} gives no logits: load the model with AutoModelForImageTextToText")
    return model
