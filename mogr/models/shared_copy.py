"""A copy of a user's model that shares its weights, and so takes no more memory.

mogr freezes, hooks and adapts the copy. The user's model is never touched, so an error leaves nothing to put back.
"""

import copy
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import ModulesToSaveWrapper, TrainableTokensWrapper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mogr.errors import MogrError
from mogr.models.digests import ADAPTER_STATE, attached_code, features_digest
from mogr.models.quantization import keep_trainable


class SharedCopy:
    """A frozen copy of a transformers model, whose modules are its own and whose weights are the original's.

    The user's adapters still apply, but are hidden inside the layers that they wrap. The copy therefore has the layers
    and names of the base model, and takes a robustness vector as the base model does.

    Args:
        original: The user's model.
    """

    def __init__(self, original: Any) -> None:
        self.original = original
        self._structure = _structure(original)
        copies: dict[int, Any] = {id(weight): _alias(weight) for weight in original.parameters()}
        copies |= {id(code): code for module in original.modules() for code in attached_code(module)}
        with _SharingTensors():
            self.model: Any = copy.deepcopy(original, copies)
        self._modules = [(module, copies[id(module)]) for module in original.modules()]
        self._weights = [copies[id(weight)] for weight in original.parameters()]

        if self.model.use_kernels:  # On a GPU transformers turns them on, and those for inference give no gradients.
            self.model.reset_kernels()
        keep_trainable(self.model.eval())
        _hide_adapters(self.model)
        vars(self.model).pop("peft_config", None)
        self.model._hf_peft_config_loaded = False
        self.model.activation_checkpointing_disable()
        self.model.disable_input_require_grads()
        if self.model._supports_sdpa:  # Flash attention takes no mask, which shared prefixes and knockouts need.
            self.model.set_attn_implementation("sdpa")

    def refresh(self) -> None:
        """Take over the original's weights and adapter settings as they are now. Any other change is an error."""
        if _structure(self.original) != self._structure:
            raise MogrError(
                "the model's layers, hooks, device or dtype have changed since it was given to mogr: "
                "call load_backbone or Tracer with it again"
            )
        for weight, alias in zip(self.original.parameters(), self._weights, strict=True):
            alias.data = weight.data
        for module, own in self._modules:
            own._buffers.update(module._buffers)
            vars(own).update({name: copy.copy(vars(module)[name]) for name in ADAPTER_STATE if name in vars(module)})

    def features_digest(self) -> str:
        """Return a hash of all that shapes the features of an image, as the original is now."""
        return features_digest(self.original, self.model.config)


class _SharingTensors(TorchFunctionMode):
    """Makes `copy.deepcopy` share buffers, and whatever tensors a quantized layer keeps beside its weight."""

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return arguments[0] if function is Tensor.__deepcopy__ else function(*arguments, **(keywords or {}))


def _alias(weight: Tensor) -> Tensor:
    """A frozen parameter of the same class, on the same memory."""
    if hasattr(weight, "__tensor_flatten__"):
        raise MogrError(f"mogr cannot run a loaded model whose weights are of the class {type(weight).__name__}")
    alias = torch.Tensor._make_subclass(type(weight), weight.data, False)
    vars(alias).update(vars(weight))
    return alias


def _structure(model: nn.Module) -> list[Any]:
    """All that the copy cannot follow."""
    found: list[Any] = [(name, each.shape, each.dtype, each.device) for name, each in model.named_parameters()]
    for module in model.modules():
        if isinstance(module, BaseTunerLayer) and module.merged and module.disable_adapters:
            # At its next pass, peft would subtract the adapter from the shared weights.
            raise MogrError("the model's adapter is both merged and disabled: call its unmerge_adapter() first")
        found += [module, attached_code(module), _in_use(module) if isinstance(module, ModulesToSaveWrapper) else None]
    return found


def _hide_adapters(parent: nn.Module) -> None:
    for name, child in list(parent.named_children()):
        if isinstance(child, ModulesToSaveWrapper):
            setattr(parent, name, _in_use(child))
        elif isinstance(child, TrainableTokensWrapper):
            setattr(parent, name, _disguised(child, child.original_module))
        elif isinstance(child, BaseTunerLayer):
            setattr(parent, name, _disguised(child, child.get_base_layer()))
        else:
            _hide_adapters(child)


def _in_use(wrapper: Any) -> nn.Module:
    """The trained or the original version of a module that an adapter replaces whole."""
    active = [name for name in wrapper.active_adapters if name in wrapper.modules_to_save]
    return wrapper.modules_to_save[active[0]] if active and not wrapper.disable_adapters else wrapper.original_module


def _disguised(adapted: nn.Module, base: nn.Module) -> nn.Module:
    """A layer with the class and the weights of `base`, which computes what `adapted` does."""
    layer = copy.copy(base)
    nn.Module.__init__(layer)  # The hooks of `base` run inside `adapted`, and must not run twice.
    vars(layer).update(_parameters=base._parameters, _buffers=base._buffers, _modules=base._modules, forward=adapted)
    return layer
