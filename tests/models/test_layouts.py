"""Templates, system prompts and numbered options."""

import copy
import json
import random
import re
from dataclasses import replace

import pytest

import mogr
from mogr.evaluation.config import EvaluateSettings
from mogr.evaluation.provenance import layout_provenance
from mogr.models.conditions import CONDITIONS, View, view
from mogr.models.config import ModelSettings
from mogr.models.layouts import DEFAULT_LAYOUT, LAYOUTS, Layout, find_layout
from mogr.models.template import Template
from tests.plain import OWN_LAYOUT, TOLERANCE, gap, mixed_items, plain_logits, question

OPTIONS = "{% for label, text in options %}{{ label }}) {{ text }}\n{% endfor %}"
WHOLE = "{{ image }}{{ caption }} {{ question }}\n" + OPTIONS


def test_the_default_layout_has_the_released_words():
    item = question(hint="Pets.", question="In <image 1>, which?")
    asked = "Hint: Pets.\nQuestion: In <image 1>, which?\n"
    rest = "A. cat\nB. dog\nC. eel\nAnswer with one letter."
    assert {condition: view(item, condition).parts for condition in CONDITIONS} == {
        "v": (item.image, asked + rest),
        "t": ("Caption: A cat.\n" + asked + rest,),
        "vt": ("Caption: A cat.\n", item.image, asked + rest),
        "vo": (item.image, rest),
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("caption-after-image", "<image>Caption: A cat.\nQuestion: Q?\nA. x\nB. y\nAnswer with one letter."),
        ("caption-after-options", "<image>Question: Q?\nA. x\nB. y\nCaption: A cat.\nAnswer with one letter."),
        ("numbered", "Caption: A cat.\n<image>Question: Q?\n1. x\n2. y\nAnswer with the option's number."),
        ("words", "Caption: A cat.\n<image>Question: Q?\nAnswer with a single word or a short phrase."),
    ],
)
def test_the_built_in_layouts(name, text):
    assert view(question(question="Q?", options=("x", "y")), "vt", LAYOUTS[name]).text == text


def test_a_users_template_with_a_system_prompt_equals_a_plain_forward(published):
    require_plain_logits(published, mixed_items()[:1], ["t", "vt"], OWN_LAYOUT)


@pytest.mark.parametrize("labels", ["letters", "numbers"])
def test_each_family_equals_a_plain_forward_under_a_template(backbone, labels):
    require_plain_logits(backbone, mixed_items()[::3], ["v", "vt"], replace(OWN_LAYOUT, labels=labels))


def require_plain_logits(backbone, items, conditions, layout):
    images = {item.uid: item.image for item in items}
    for row in mogr.score(backbone, items, conditions, layout):
        assert (
            gap(row.logits, plain_logits(backbone.model, backbone.template.processor, row, images[row.uid])) < TOLERANCE
        )


def test_the_users_order_holds_in_one_turn_whatever_the_chat_template_does(published):
    template = published.template
    text = template.render(view(question(), "vt", OWN_LAYOUT))
    placeholder = template._placeholder("image").strip()
    places = [text.index(part) for part in ("Sois bref.", "Which one?", placeholder, "eel", "A cat.", "Réponds")]
    assert places == sorted(places) and text.count(placeholder) == 1
    ends = template.end_of_turn.strip()
    assert not ends or ends not in text[places[1] : places[-1]]


@pytest.mark.parametrize("habit", ["{{ raise_exception('No system role') }}", "{% set messages = messages[1:] %}"])
def test_without_a_system_role_the_system_prompt_opens_the_users_turn(tiny, habit):
    processor = copy.copy(tiny.template.processor)
    processor.chat_template = "{% if messages[0].role == 'system' %}" + habit + "{% endif %}" + processor.chat_template
    text = Template(processor, "", 8).render(view(question(), "v", replace(DEFAULT_LAYOUT, system_prompt="Be brief.")))
    assert text.startswith("<|im_start|>User: Be brief.\n\n<image>Question:")


@pytest.mark.parametrize("prefix", ["", "Answer:"])
def test_a_number_is_the_one_token_that_follows_the_prompt(published, prefix):
    template = Template(published.template.processor, prefix, frames=8)
    text, encode = template.render(view(question(), "t", LAYOUTS["numbered"])), template.tokenizer.encode
    for number, token in enumerate(template.letter_ids(9, LAYOUTS["numbered"]), start=1):
        assert encode(f"{text}{'' if text[-1].isspace() else ' '}{number}") == [*encode(text), token]


def test_ten_numbered_options_are_refused_where_ten_is_two_tokens(tiny):
    many = question(options=tuple("abcdefghij"), origin="file.jsonl, line 3")
    with pytest.raises(mogr.MogrError, match=r"line 3.*number 10 as several tokens.*at most 9"):
        tiny.check([(many, "t")], LAYOUTS["numbered"])


def test_one_batch_holds_a_layout_for_each_query(tiny):
    layouts = [DEFAULT_LAYOUT, LAYOUTS["numbered"], OWN_LAYOUT]
    prompts = tiny.prompts([(question(), "vt")] * 3, layouts=layouts)
    for state, prompt, layout in zip(tiny.last_states(prompts), prompts, layouts, strict=True):
        (alone,) = mogr.score(tiny, [question()], ["vt"], layout)
        assert gap(tiny.head.precise(state, prompt.letter_ids), alone.logits) < TOLERANCE


@pytest.mark.parametrize("seed", range(5))
def test_whatever_a_question_holds_stays_text(seed):
    rng = random.Random(seed)
    pieces = ["{{ 7*7 }}", "{% raw %}", "{#", "{{ image }}", "<image>", "<image 1>", "\\1", "\n", " ", "é猫", "\ue000"]
    for _ in range(40):
        caption, asked, option = ("x" + "".join(rng.choices(pieces, k=4)) for _ in range(3))
        item = question(caption=caption, question=asked, options=(option, "y"))
        assert view(item, "vt", Layout(WHOLE)).parts == (item.image, f"{caption} {asked}\nA) {option}\nB) y\n")


def test_a_lone_surrogate_is_not_taken_for_an_image():
    assert view(question(caption="a\ud800b"), "t").text.startswith("Caption: a\ufffdb\n")


def test_special_tokens_in_a_system_prompt_stay_text(tiny):
    prompts = [
        tiny.prompts([(question(), "vt")], layouts=[replace(DEFAULT_LAYOUT, system_prompt=text)])[0]
        for text in ("<image><end_of_utterance>", "Plain.")
    ]
    added = tiny.template.tokenizer.added_tokens_decoder
    first, second = ([token for token in prompt.ids.tolist() if token in added] for prompt in prompts)
    assert first == second


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ image }}\n{% if %}", "mine.jinja, line 2"),
        ("{{ image }}\n\n{% if hint %}{{ answer }}{% endif %}", "mine.jinja, line 3: there is no variable 'answer'"),
        ("{{ question | shout }}", "mine.jinja, line 1.*shout"),
        ("\n{% include 'other' %}", "line 2: a template cannot load other files"),
        ("{% set option_labels = 'roman' %}", "line 1: option_labels must be one of"),
        (WHOLE + "\n{{ options[7][1] }}", "mine.jinja, line 4"),
        (WHOLE + "{{ question.__class__.__name__ }}", "line 3.*unsafe"),
        (WHOLE.replace("{{ image }}", "<image>"), "item q: .*mine.jinja does not show the image"),
        (WHOLE.replace("{{ caption }}", "{{ caption | length }} A cat."), "does not show the caption"),
        (WHOLE.replace("{{ caption }}", "{{ caption if caption | length < 3 }}"), "does not show the caption"),
        (WHOLE.replace("{{ question }}", ""), "does not show the question"),
        (WHOLE.replace("in options", "in options[:2]"), "does not show option 3"),
        (WHOLE.replace("{{ label }}", "{{ loop.index }}"), "does not show the label B"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(tmp_path, source, message):
    (path := tmp_path / "mine.jinja").write_text(source)
    with pytest.raises(mogr.MogrError, match=message):
        view(question(), "vt", find_layout(str(path)))


def test_a_template_needs_only_what_the_condition_shows():
    assert view(question(), "v", Layout(WHOLE.replace("{{ caption }}", ""))).media


def test_a_file_from_windows_gives_the_same_prompt(tmp_path):
    (path := tmp_path / "a, b.jinja").write_bytes(("\ufeff" + WHOLE + "\n").replace("\n", "\r\n").encode())
    assert (
        view(question(), "vt", ModelSettings(template=path).layout).parts == view(question(), "vt", Layout(WHOLE)).parts
    )
    path.write_text(WHOLE, encoding="utf-16")
    with pytest.raises(mogr.MogrError, match="not UTF-8"):
        ModelSettings(template=path)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (WHOLE + "{{ request }}", "C) eel\nThink."),
        (WHOLE + "Une lettre.\nMerci.", "C) eel\nThink."),
        (WHOLE, "C) eel\nThink."),
        (WHOLE + '<note>"{{ caption }}"\n</note>\nOne letter.', '"A cat."\n</note>\nThink.'),
        ("{% filter request %}One letter.{% endfilter %}\n" + WHOLE + "Bye.", "Think.\n<image>A cat. Which one?"),
    ],
)
def test_an_open_request_replaces_the_templates_own(source, expected):
    text = view(question(), "vt", Layout(source), "Think.").text
    assert expected in text and text.count("Think.") == 1 and not re.search("lett|Merci", text)


def test_an_open_request_never_takes_the_caption_away_silently():
    layout = Layout(WHOLE.replace("{{ caption }}", "{% filter request %}Given {{ caption }}, pick.{% endfilter %}"))
    assert "A cat." in view(question(), "vt", layout).text
    with pytest.raises(mogr.MogrError, match="does not show the caption"):
        view(question(), "vt", layout, "Think.")


def test_two_files_with_one_name_are_told_apart(tmp_path):
    paths = [tmp_path / folder / "mine.jinja" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text(WHOLE)
    assert [layout.name for layout in EvaluateSettings(template=paths).layouts] == ["1-mine.jinja", "2-mine.jinja"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "numberd"}, "neither a file nor a built-in layout"),
        ({"template": "default,numbered"}, "takes one template"),
        ({"template": 3}, "not a value of type int"),
        ({"answer_by": "reply"}, "cannot use --answer-by reply"),
        ({"answer_by": "words", "option_labels": "numbers"}, "has no labels"),
        ({"answer_by": "label", "template": "words"}, "gives the options no labels"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(mogr.MogrError, match=message):
        ModelSettings(**settings)


@pytest.mark.parametrize("labels", ["letters", "numbers", "none"])
@pytest.mark.parametrize("source", [WHOLE, "{% set option_labels = 'numbers' %}" + WHOLE, *LAYOUTS])
def test_settings_take_on_the_layout_that_an_adapter_was_trained_with(source, labels):
    trained = find_layout(source, labels=labels, system_prompt="Be brief.")
    stored = Layout(**json.loads(json.dumps(trained.record)))
    assert layout_provenance(ModelSettings().with_layout(stored).layout) == layout_provenance(trained)
    assert ModelSettings(template="default", system_prompt="").with_layout(stored).layout == DEFAULT_LAYOUT


def test_a_run_records_its_template_and_notices_an_edit(shell, data, written, tmp_path):
    (path := tmp_path / "mine.jinja").write_text(WHOLE)
    flags = ["--data", data, "--conditions", "t", "--template", path, "--system-prompt", "Note: be brief."]
    assert shell("evaluate", *flags)[0] == 0
    assert written("run.json")["layout"] == [{"source": WHOLE, "labels": "letters", "system_prompt": "Note: be brief."}]
    assert "System: Note: be brief." in written("predictions.jsonl")[0]["prompt"]
    assert "mine.jinja template, lettered options, with a system prompt" in written("report.html")
    path.write_text(WHOLE + "One letter.")
    status, printed = shell("evaluate", *flags)
    assert status == 1 and "the layout has changed" in printed


def test_a_turn_without_text_is_still_closed(open_shrunk):
    template = open_shrunk("published/llava-next-8b").template
    assert "<|eot_id|>" in template.render(View((question().image,)))
