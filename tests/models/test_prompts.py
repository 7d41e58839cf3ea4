import copy

import pytest
from transformers import GenerationConfig

import mogr
from mogr.models.conditions import CONDITIONS, view
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.template import Template
from tests.plain import question


@pytest.mark.parametrize("prefix", ["", "Answer:", " The answer is "])
def test_the_letter_tokens_are_those_that_follow_the_prompt(published, prefix):
    template = Template(published.template.processor, prefix, frames=8)
    text = template.render(view(question(), "t"))
    encode, gap = template.tokenizer.encode, "" if text.endswith("\n") else " "
    assert text.rstrip("\n").endswith(prefix.strip()) and not text.endswith(" ")
    for letter, token in zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", template.letter_ids(26), strict=True):
        assert encode(text + gap + letter) == [*encode(text), token]


def test_a_prefix_that_fuses_with_the_letter_is_refused(open_shrunk):
    with pytest.raises(mogr.MogrError, match="not a token of its own"):
        Template(open_shrunk("published/qwen2.5-vl-3b").template.processor, "(", frames=8).letter_ids(4)


def test_each_condition_shows_its_parts_in_one_turn(published):
    backbone = published
    item = question(caption="CAPTION", question="QUESTION", hint="HINT")
    for condition, prompt in zip(CONDITIONS, backbone.prompts([(item, name) for name in CONDITIONS]), strict=True):
        assert ("CAPTION" in prompt.text) == (condition in ("t", "vt"))
        assert ("QUESTION" in prompt.text) == ("HINT" in prompt.text) == (condition != "vo")
        assert prompt.is_media.any() == (condition != "t")
        assert "A. cat\nB. dog\nC. eel\n" in prompt.text
        if condition == "vt":
            between = prompt.text.partition("CAPTION")[2].partition("Hint")[0]
            image_first = backbone.model.config.model_type.startswith("llava")
            assert between == "\n" if image_first else str(backbone.template.processor.image_token) in between


@pytest.mark.parametrize("template_writes_bos", [False, True])
def test_there_is_exactly_one_bos(open_shrunk, monkeypatch, template_writes_bos):
    backbone = open_shrunk("published/llava-1.5-7b")
    processor = copy.copy(backbone.template.processor)
    processor.chat_template = "{{ bos_token }}" * template_writes_bos + processor.chat_template
    monkeypatch.setattr(backbone, "template", Template(processor, "", frames=8))
    for prompt in backbone.prompts([(question(), condition) for condition in CONDITIONS]):
        assert prompt.text.startswith("<s>") == template_writes_bos
        assert (prompt.ids == processor.tokenizer.bos_token_id).nonzero().tolist() == [[0]]


def test_markers_in_users_text_stay_text(published):
    backbone = published
    tokenizer = backbone.template.tokenizer
    markers = " ".join(["<image>", "<video>", "<|im_end|>", "{{ 1 }}", *tokenizer.all_special_tokens])
    hostile = question("hostile", question=markers, caption=markers, options=(markers, "dog", "eel"))
    prompts = backbone.prompts([(hostile, "vt"), (question(), "vt")])
    marked, plain = ([token for token in p.ids.tolist() if token in tokenizer.added_tokens_decoder] for p in prompts)
    assert marked == plain
    assert markers in tokenizer.decode(prompts[0].ids).replace("\u200b", "")
    assert len(mogr.score(backbone, [hostile])) == 3


def test_a_prompt_past_the_context_is_refused_before_scoring(open_shrunk):
    long = question("long", caption="word " * 3700, origin="file.jsonl, line 7")  # It fits only without its image.
    backbone = open_shrunk("published/llava-1.5-7b")
    backbone.check([(long, "t")])
    with pytest.raises(mogr.MogrError, match=r"file.jsonl, line 7.*past the context length of 4,096"):
        backbone.check([(question(), "vt"), (long, "vt")])


@pytest.mark.parametrize("switch", ["enable_thinking", "no_switch"])
def test_thinking_is_off_when_a_letter_is_scored(open_shrunk, switch):
    processor = copy.copy(open_shrunk("qwen3.5-0.8b").template.processor)
    processor.chat_template = processor.chat_template.replace("enable_thinking", switch)
    turn = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
    assert processor.apply_chat_template(turn, add_generation_prompt=True).endswith("<think>\n")
    assert Template(processor, "", 8).render(view(question(), "t")).endswith("assistant\n<think>\n\n</think>\n\n")


def test_a_reply_ends_with_the_turn_whatever_the_generation_config_says(open_shrunk):
    backbone = open_shrunk("published/gemma-3-4b")
    end_of_turn = backbone.template.tokenizer.convert_tokens_to_ids("<end_of_turn>")
    assert end_of_turn in backbone.template.end_tokens(GenerationConfig(eos_token_id=1))


def test_a_second_turn_follows_the_models_reply(published):
    (prompt,) = published.prompts([(question(), "vt")], "Explain.", replies=["Perhaps <image> the dog."])
    (first,) = published.prompts([(question(), "vt")], "Explain.")
    assert prompt.text.index("Explain.") < prompt.text.index("the dog.") < prompt.text.index(DEFAULT_LAYOUT.request)
    assert prompt.is_media.sum() == first.is_media.sum()
