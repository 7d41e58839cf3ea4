"""Knockouts and patches as plain torch hooks and masks on a whole transformers forward."""

from contextlib import ExitStack

import torch

from mogr.models.structure import find_decoder
from mogr.tracing.span_edits import HeadPatch, Knockout
from tests.plain import plain_inputs


def from_pixels(backbone, item, prompt):
    """The processor's inputs. The ids are the prompt's own, so that a neutral caption can stand in them."""
    inputs = plain_inputs(backbone.template.processor, prompt.text, images=[[image.load() for image in item.images]])
    assert inputs["input_ids"].shape == (1, len(prompt))
    return dict(inputs) | {"input_ids": prompt.ids[None]}


def module_of(model, component, layer):
    block = find_decoder(model).layers[layer]
    names = {"attention": ("self_attn", "linear_attn", "cross_attn"), "mlp": ("mlp", "feed_forward")}
    if component in names:
        return next(getattr(block, name) for name in names[component] if hasattr(block, name))
    return block.self_attn.o_proj if component == "heads" else block


def hook(model, component, layer, change):
    """`change` gets the activation as [tokens, width], and returns what to go on with."""

    def changed(tensor):
        return change(tensor.reshape(-1, tensor.shape[-1])).view_as(tensor)

    def after(_module, _inputs, output):
        return (changed(output[0]), *output[1:]) if isinstance(output, tuple) else changed(output)

    module = module_of(model, component, layer)
    if component == "heads":
        return module.register_forward_pre_hook(lambda _module, inputs: changed(inputs[0]))
    return module.register_forward_hook(after)


def mask_hook(model, layer, knockout):
    def before(_module, arguments, keywords):
        length = (arguments[0] if arguments else keywords["hidden_states"]).shape[1]
        mask = keywords["attention_mask"]
        if mask is None:
            mask = torch.ones(1, 1, length, length, dtype=torch.bool).tril()
        allowed = mask.clone() if mask.dtype == torch.bool else mask == 0
        for token in knockout.tokens:
            allowed[..., token, [other for other in knockout.blocked if other != token]] = False
        return arguments, keywords | {"attention_mask": torch.zeros(allowed.shape).masked_fill(~allowed, -torch.inf)}

    return find_decoder(model).layers[layer].self_attn.register_forward_pre_hook(before, with_kwargs=True)


@torch.no_grad()
def plain_edit(model, inputs, letters, edit=None, source_inputs=None):
    """The letters' logits after one edit. A patch first takes a whole forward of `source_inputs`."""
    heads = model.config.get_text_config().num_attention_heads
    component = "heads" if isinstance(edit, HeadPatch) else getattr(edit, "component", None)
    layers, kept = sorted(set(edit.layers)) if edit else [], {}

    def keep(layer):
        return lambda tensor: kept.setdefault(layer, tensor.clone()).clone()

    def put(layer):
        def change(tensor):
            own, given = (each.view(len(tensor), heads, -1) for each in (tensor.clone(), kept[layer]))
            numbers = [n for at, n in edit.heads if at == layer] if component == "heads" else range(heads)
            for number in numbers:
                own[edit.tokens, number] = given[edit.tokens, number]
            return own

        return change

    def forward(given, hooks):
        with ExitStack() as stack:
            for each in hooks:
                stack.enter_context(each)
            return model(**given, use_cache=False).logits[0, -1, letters]

    if isinstance(edit, Knockout):
        return forward(inputs, [mask_hook(model, layer, edit) for layer in layers])
    if layers:
        forward(source_inputs, [hook(model, component, layer, keep(layer)) for layer in layers])
    return forward(inputs, [hook(model, component, layer, put(layer)) for layer in layers])
