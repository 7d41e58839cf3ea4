"""The terms that reports use. A report defines those that occur in it, and the manual's glossary lists them all."""

import re
from collections.abc import Iterable

TERMS = {
    "v": "The condition in which the model sees the image, the question and the options.",
    "t": "The condition in which the model sees the caption, the question and the options, and no image.",
    "vt": "The condition in which the model sees the caption, the image, the question and the options.",
    "vo": "The condition in which the model sees the image and the options, and not the question.",
    "vision item": "A question that its image answers, and to which its caption is irrelevant.",
    "text item": "A question that its caption answers, and to which its image is irrelevant.",
    "grounding": "Accuracy from the one modality that answers a question: the image for a vision item, and the caption "
    "for a text item.",
    "solves": "A model solves an item if it answers it correctly from the item's own modality alone.",
    "v-grounding": "The share of the vision items that the model answers correctly from the image alone.",
    "t-grounding": "The share of the text items that the model answers correctly from the caption alone.",
    "distraction": "Of the items that the model answers correctly from their own modality alone, the share that it "
    "gets wrong once the other modality is added.",
    "v-distraction": "Of the vision items that the model answers correctly from the image alone, the share that it "
    "gets wrong once the caption is added.",
    "t-distraction": "Of the text items that the model answers correctly from the caption alone, the share that it "
    "gets wrong once the image is added.",
    "distracted": "Answered correctly from the item's own modality alone, and wrongly once the other one is added.",
    "robust": "Answered correctly from the item's own modality alone, and still correctly with the other one.",
    "v-recovery": "Of the vision items that the model gets wrong from the image alone, the share that the caption puts "
    "right.",
    "t-recovery": "Of the text items that the model gets wrong from the caption alone, the share that the image puts "
    "right.",
    "paired": "Measured on the same items on both sides of a comparison. For distraction, these are the items that the "
    "base model solves, so that a model cannot look better by solving fewer.",
    "p": "The p-value of an exact McNemar test, unless a table says otherwise.",
    "interval": "A 95% confidence interval, written in brackets. For a rate it is Wilson's.",
    "points": "Where two rates are compared, percentage points: the difference between the two percentages.",
    "readable only": "Without the written replies that pick no option, which otherwise count as not right.",
    "rotation": "An order of the options in which each has moved along by the same number of positions.",
    "circular accuracy": "The share of questions that are answered correctly under every rotation of their options.",
    "placebo": "A caption that keeps the true caption's length and loses its relevance, its word order or its content.",
    "cell": "In a study, the items of one domain and one modality, as one model answers them.",
    "ceiling": "Grounding so near 100% that it can no longer differ between cells.",
    "asymmetry": "The gap between a model's v-distraction and its t-distraction.",
    "backbone": "A pretrained vision-language model, whatever the settings that it is run with.",
    "layout": "The wording and order of a prompt: its template, its options' labels and its system prompt.",
    "robustness vector": "A LoRA adapter on the language model's attention that is trained to lower distraction.",
    "w": "The strength of a robustness vector: 0 is the base model, and 1 is the adapter as it was trained.",
    "selection": "The validation data on which w, or a baseline's setting, is chosen. It is never the reported data.",
    "capability": "Accuracy on general benchmarks, which shows what an intervention costs.",
    "transfer check": "A comparison of an adapter with its base model in a layout or a task that training did not use.",
    "helpful caption": "A caption that gives the answer, beside an image that is blurred beyond recognition.",
    "drift": "The mean KL divergence of the tuned model from the base model, for each token of the base model's "
    "descriptions.",
    "replay data": "General questions that mogr mixes into training, so that the vector is not tied to one data set.",
    "drawn pool": "The built-in questions, on pictures that mogr draws.",
    "chain of thought": "A baseline in which the model writes brief reasoning before its answer.",
    "contrastive": "M3ID, a baseline that moves the logits away from those that the model has without the image.",
    "residual": "The vector that one layer of the language model passes to the next, at one token.",
    "logit lens": "Reading an answer off a middle layer, by applying the model's final norm and output layer to it.",
    "commit layer": "The first layer at which the logit lens shows the model's answer clearly.",
    "commit depth": "The commit layer as a share of the model's depth, which lets models be compared.",
    "margin": "The right option's logit less the best other option's, from the item's own modality alone.",
    "AUROC": "The area under the ROC curve: 0.5 for a predictor at chance, and 1 for a perfect one.",
    "span": "The tokens of one part of a prompt, such as the caption, the image or the options.",
    "knockout": "Attention knockout: stopping one span's tokens from attending to another's, in some of the layers.",
    "patch": "Activation patching: replacing an activation, such as the last token's residual at one layer, by the one "
    "from a pass without the distracting content.",
    "attribution": "Attribution patching: estimating the effect of a patch as the change in the activation times the "
    "gradient, for all heads in one backward pass.",
    "recovery": "Of the distracted items, the share that an edit puts right.",
    "damage": "Of the robust items, the share that an edit puts wrong.",
    "control": "An edit of the same size that should have no specific effect, such as a patch from another item.",
    "probe direction": "The direction in the residuals along which a linear classifier tells distracted items from "
    "robust ones.",
    "gate": "A classifier that decides from the residual which items to patch.",
    "oracle": "In a pool, the model that certifies items. In an intervention, a gate that knows the right answers.",
    "SAE": "A sparse autoencoder, which writes a residual as the sum of a few learned features.",
    "feature": "One of the directions that an SAE learns. It fires on a residual if its activation is above zero.",
    "alive": "The share of an SAE's features that fire on at least one held-out residual.",
    "ablation": "Removing what one part contributes: subtracting some of an SAE's features from the residual, or "
    "taking an attention head's output from a pass with a neutral caption.",
    "FVU": "The fraction of variance that an SAE's reconstruction leaves unexplained. Lower is better.",
    "loss recovered": "The share of the loss from ablating a layer that is won back when an SAE's reconstruction takes "
    "its place. Higher is better.",
    "density": "The share of tokens on which an SAE's feature fires.",
    "easy-option bias": "A question has it if some model picks the right option without reading the question.",
    "total bias": "A question has it if every model picks the right option without reading the question.",
    "matcher": "A model such as SigLIP that scores how well a text fits an image.",
    "heuristic": "A rule that picks an option without the question, such as the longest or the most image-like one.",
    "GroundAttack": "The repair that replaces wrong options by ones that fit the image as well as the answer does.",
    "candidate": "A text that GroundAttack may choose as a new wrong option, or an item that may enter a pool.",
    "judge": "In a repair, a VLM that sees the image and drops new options that may be right answers too. In "
    "a pool, a chat model that drops retrieved captions that give the answer away.",
    "selector": "The rule by which GroundAttack picks the new wrong options from its candidates.",
    "pool": "A set of items, each of which exactly one modality answers.",
    "certified": "Checked by an oracle to be answerable from the item's own modality, and not from the other one.",
    "adversarial caption": "A caption that is written to assert one of an item's wrong options.",
    "Cohen's kappa": "Agreement beyond what chance would give: 0 is chance, and 1 is perfect agreement.",
}


def terms_in(texts: Iterable[str]) -> dict[str, str]:
    """Return the terms that occur in the texts as whole words, with their definitions."""
    whole = "\n".join(texts)
    return {
        term: definition
        for term, definition in TERMS.items()
        if re.search(rf"(?<![\w'-]){re.escape(term)}{'s?' if len(term) > 2 else ''}(?![\w-])", whole, re.IGNORECASE)
    }
