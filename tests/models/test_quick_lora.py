import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn

from mogr.models.quick_lora import QuickLoraLinear, quicken_lora


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 2e-2), (torch.float16, 0)])
@pytest.mark.parametrize("shape", [(16,), (3, 16), (2, 5, 16)])
def test_outputs_and_gradients_are_those_of_peft(dtype, tolerance, shape):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=12, lora_dropout=0.2, target_modules=["0"], init_lora_weights=False)
    model = get_peft_model(nn.Sequential(nn.Linear(16, 24)).to(dtype), config).train()
    x, direction = torch.randn(shape, dtype=dtype, requires_grad=True), torch.randn(24, dtype=dtype)
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def run():
        torch.manual_seed(1)
        output = model(x)
        return output, *torch.autograd.grad((output * direction).sum(), [x, *weights])

    expected = run()
    quicken_lora(model)
    assert type(model.base_model.model[0]) is QuickLoraLinear
    assert [weight.dtype for weight in weights] == [torch.float32] * 2
    for ours, own in zip(run(), expected, strict=True):
        assert ours.dtype == own.dtype and (ours - own).norm() <= tolerance * own.norm()
    with model.disable_adapter():
        assert torch.equal(model(x), model.base_model.model[0].base_layer(x))
