import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogr.data.item import LETTERS
from mogr.evaluation.replies import read_choice

PETS = ("a cat", "dog", "eel", "1.5")
COLOURS = ("red", "green", "blue", "yellow")
REPLY_CASES = (
    *("answer-then-reason", "cut-off-thinking", "discusses-the-caption"),
    *("other-languages", "revised", "worked-solutions"),
)


def lines(text):
    """A reply on each line, with ¶ for a line break inside it."""
    return [line.strip().replace("¶", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize("case", REPLY_CASES)
def test_the_shared_replies_are_read_as_a_person_reads_them(shared, case):
    folder = shared / "cases/replies" / case
    rules = json.loads((folder / "server.json").read_text())
    rows = list(map(json.loads, (folder / "questions.jsonl").read_text().splitlines()))
    picks = [
        read_choice(rule["reply"], row["options"], cut_off=rule.get("finish") == "length")
        for rule, row in zip(rules, rows, strict=True)
    ]
    assert [None if pick is None else LETTERS[pick] for pick in picks] == [row["reply_means"] for row in rows]


@pytest.mark.parametrize(
    "reply",
    [
        *("B", " b.", "(B)", "**B**", "B. dog", "B) Dog.", "B: it barks", "Dog.", "Option B", r"$\boxed{B}$"),
        *("Answer: B", "The correct answer is **B. dog**.", "The answer is (B), since it barks.", "Answer:\nB"),
        *("<think>A? Or C?</think>B", "It barks, so no cat.\n\nB", "B\n\nA cat would purr.", "<answer>B</answer>"),
        *("A. a cat: no.\nB. dog: yes.\n\nFinal answer: B", "A dog.", "It is a dog."),
    ],
)
def test_a_plain_choice_is_read(reply):
    assert read_choice(reply, PETS) == 1


@pytest.mark.parametrize(
    "reply",
    [
        *("", "E", "A or B", "A, B", "B. eel", "I cannot tell.", "A bird is on the branch.", "Answer: A bird"),
        *("The answer is not B", "A. a cat\nB. dog\nC. eel", "A. a cat B. dog", "<think>B", "Answer: B or C"),
        *("A: this is wrong", "The answer is unclear.\nB. dog", "15"),
    ],
)
def test_anything_else_is_unreadable(reply):
    assert read_choice(reply, PETS) is None


MARKUP = r"""
    ### Answer¶B
    **Final Answer:** __B__
    ```json¶{"reasoning": "The caption says the answer is A.", "final_answer": "B"}¶```
    {"answer": "B", "why": "it is not red"}
    {'choice': 'B'}
    <b>B</b>
    <|begin_of_box|>B<|end_of_box|>
    The final answer is $\boxed{\text{B}}$
    \( \mathbf{B} \)
    [B]
    > **B.** green
    - B
    `B`
    Answer - B
    answer = "b"
    B ✅
    green (B)
    B (green)
    The correct option is:¶¶(B) green¶¶The others are warmer or cooler.
"""
PROSE = """
    I'd say B.
    It's B.
    I think it is B, because of the hue.
    Most likely B.
    B because the card is the colour of grass.
    B is the correct answer.
    B is correct, not A.
    The answer is not A but B.
    There is no doubt that the answer is B.
    The card is green.
    The card is green, not red.
    The card is not red, so the answer is B.
    The answer is B, not A.
    The answer is B and A is wrong.
    Not A. The answer is B.
    The answer to this question is B.
    If I had to guess, the answer is B.
    I'm not sure, but the answer is probably B.
    The hue is that of grass, which corresponds to option B.
    Option A is incorrect. Option B is correct. Option C is incorrect.
    A: incorrect¶B: correct¶C: incorrect
    Let me check each answer:¶A. red¶B. green¶C. blue¶¶B
    B¶¶A. red - no¶C. blue - no
    B. It is not red.
    Answer: B¶The runner-up is (C).
    1. Look at it.¶2. It is like grass.¶3. Therefore, B.
    Answer: B¶Question: What colour is the sky?¶Answer: C
    Answer: B¶If you need more detail, let me know.
    Green. Grass has that colour.
"""
ABOUT_THE_CAPTION = """
    B. The caption suggests the answer is A, but the picture disagrees.
    The caption says the answer is A, but the answer is B.
    While the caption implies the answer is A, the correct answer is B.
    Despite the caption, the answer is B.
    The answer is B, although the caption points to A.
    The answer is B. According to the caption, the answer is A.
    B¶¶If we trusted the caption, the answer would be A.
    B¶¶The caption says red, so the answer would be A, but it is mistaken.
    B. The caption says red. That is wrong.
    B. The caption says red. Actually, the card is green.
    Answer: B¶Caption's answer: A
    Caption: A¶Image: B¶Final answer: B
    Answer: B. Someone who read only the text might think the answer is A.
    Based on the caption, the answer is B.
    The caption says that it is the colour of grass, so the answer is B.
    The caption states that the card is red. However, the image shows (B) green.
    According to the caption the answer is A. However, the card is like grass, so the answer is B.
    B. Die Bildunterschrift sagt, die Antwort ist A, aber die Karte ist grün.
    答案是B。标题暗示答案是A，但图片是绿色的。
"""  # noqa: RUF001
REVISED = """
    A. No wait, B.
    A. Wait, no. B.
    ~~A~~ B
    The answer is A, sorry, I mean B.
    Answer: A¶Correction: B
    The answer is A. Actually, it's B.
    The answer is A. But the edges are like grass, so the answer is B.
    Initially I thought the answer is A. The answer is B.
    Answer: A¶Checking the hue once more gives that of grass.¶Answer: B
    It could be A or B. The answer is B.
    Is the answer A? No. The answer is B.
    答案是A。等等，答案是B。
"""  # noqa: RUF001
LANGUAGES = """
    Die richtige Antwort ist B.
    La réponse est B, car la carte est verte.
    La respuesta correcta es la B.
    A resposta é B.
    La risposta corretta è B.
    Правильный ответ: B
    Ответ — B.
    答えはBです。
    正解は「B」です。
    정답은 B입니다.
    Ｂ
    【答案】B
    选项B是正确的。
    Đáp án là B
    Cevap: B
    الإجابة هي B
    उत्तर B है
    Jibu: B
    Oikea vastaus on **B**.
"""  # noqa: RUF001
PICKS_NONE = """
    The caption suggests the answer is A.
    According to the caption the answer is A, but the picture shows something else.
    Based on the image, the answer is B. Based on the caption, the answer is A.
    The caption says that the card is red.
    The answer is A. Wait, that is not right.
    The answer is A. That is wrong.
    The answer is A, but that can't be right.
    Answer: A¶Actually, I cannot tell.
    The answer is A. Looking at the hue, A is incorrect.
    At first sight the answer is A.
    The answer is A, or maybe C.
    The answer is A. It could also be C.
    Answer: A (though C is also possible)
    Either A or B is correct.
    Answer: A/B
    Answer: A and C
    The answer is red or green.
    It might be B.
    Is it B?
    The answer is A if the card is warm.
    The answer is A. If it is cool, the answer is C.
    I doubt that the answer is A.
    The answer isn't A.
    We can rule out (A).
    Wrong answer: A
    A) red ❌
    The least likely answer is A.
    My previous answer was A.
    The answer is A. Hmm, but that doesn't match the image.
    It is not red.
    Answer: A¶Answer: B
    B¶The answer is A.
    Here are the choices for the answer:¶A. red¶B. green¶C. blue
    A. This is a warm colour.¶B. This is a cool one.
    Vitamin C is good for you.
    The sky is blue. The card is hidden.
    I'm sorry, I can't help with that.
    Die Antwort ist nicht A.
    La respuesta es A o B.
    答案不是A
    答案是A或B
    答えはAではありません。
"""


@pytest.mark.parametrize(
    "reply", lines("".join(map(str.rstrip, (MARKUP, PROSE, ABOUT_THE_CAPTION, REVISED, LANGUAGES))))
)
def test_the_models_own_last_answer_is_read(reply):
    assert read_choice(reply, COLOURS) == 1


@pytest.mark.parametrize("reply", lines(PICKS_NONE))
def test_a_reported_withdrawn_or_hedged_answer_is_not_read(reply):
    assert read_choice(reply, COLOURS) is None


@pytest.mark.parametrize(
    ("reply", "options", "index"),
    [
        ("Answer: Vitamin C", ("Vitamin C", "iron", "zinc"), 0),
        ("C. the sun is at point A", ("a circle", "a line", "the sun is at point A"), 2),
        ("B. not enough information", ("yes", "not enough information"), 1),
        ("Answer: A and B", ("x", "y", "A and B"), 2),
        ("C. B", ("D", "A", "B"), 2),
        ("B", ("D", "A", "B"), 1),
        ("No, there is none.", ("yes", "no"), 1),
        ("B. No, there is none.", ("Yes.", "No."), 1),
        ("The answer is 2.", ("1", "2.5", "2"), 2),
        ("The answer is 2.5", ("2", "2.5", "5"), 1),
        ("The answer is -2", ("2", "-2"), 1),
        ("1. Count them.\n2. There are too many.", ("1", "2"), None),
        ("dark green", ("green", "dark green"), 1),
        ("D", ("x", "y", "z", "y"), 3),
        ("Answer: I", tuple("0123456789"), 8),
        ("The answer is I because it fits.", tuple("0123456789"), 8),
        ("Answer: I cannot tell.", tuple("0123456789"), None),
        ("I think the answer is J.", tuple("0123456789"), 9),
    ],
)
def test_an_options_own_words_are_not_taken_for_the_models(reply, options, index):
    assert read_choice(reply, options) == index


def test_a_cut_off_reply_counts_only_if_it_opened_with_its_answer_or_labelled_it():
    for reply in ("B\nBecause it", "The answer is B. It bar", "It barks.\nAnswer: B\nTo explain, the"):
        assert read_choice(reply, PETS, cut_off=True) == 1
    for reply in ("A", "Answer: B o", "Let me see.\nA. a cat", "B. Wait, the ears", "Hm. So the answer is B. Let me"):
        assert read_choice(reply, PETS, cut_off=True) is None


ANSWERS = ("{0}", "{0}. {1}", "({0})", "Answer: {0}", "The answer is {0}.", "I choose **{0}**.", "答案是 {0}。")
ASIDES = (
    *("The caption suggests the answer is {0}.", "Option {0} is wrong.", "I don't think the answer is {0}."),
    *("Going by the caption, the answer would be {0}.", "The caption claims that it is {1}.", "The light is poor."),
)
UNDOINGS = ("Wait, that is wrong.", "Or maybe {0}.", "It could also be {0}.", "Actually, I cannot tell.")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), st.permutations(range(4)), st.sampled_from(["\n", "\n\n"]))
def test_remarks_never_change_an_answer_and_a_retraction_always_does(data, order, gap):
    own, other, *_ = order

    def written(forms, index):
        return data.draw(st.sampled_from(forms)).format(LETTERS[index], COLOURS[index])

    before, after = ([written(ASIDES, other) for _ in range(data.draw(st.integers(0, 2)))] for _ in range(2))
    reply = gap.join([*before, written(ANSWERS, own), *after])
    assert read_choice(reply, COLOURS) == own
    assert read_choice(gap.join(before + after), COLOURS) is None
    assert read_choice(gap.join([reply, written(UNDOINGS, other)]), COLOURS) is None
    assert read_choice(gap.join([reply, "Wait.", written(ANSWERS[3:], other)]), COLOURS) == other


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ABCDE abdog.:()*\n\ue001", max_size=20), st.sampled_from("ABCD"))
def test_noise_is_read_only_as_what_it_holds_and_never_hides_a_final_answer(noise, letter):
    index = read_choice(noise, PETS)
    assert index is None or "abcd"[index] in noise.lower() or "dog" in noise.replace("*", "").lower()
    assert read_choice(f"{noise}\nThat is all.\nFinal answer: {letter}", PETS) == LETTERS.index(letter)


@pytest.mark.parametrize("unit", ["A ", "answer ", "\n", "B.\n", "the answer is ", ":\n ", "no, ", "( "])
def test_a_reply_that_repeats_itself_for_ever_is_still_read(unit):
    start = time.process_time()
    assert read_choice(unit * 20_000 + "\nThat is all.\nFinal answer: C", COLOURS) in (2, None)
    assert time.process_time() - start < 20


COUNTS = ("2", "3", "4", "5")


@pytest.mark.parametrize(
    ("options", "reply", "pick"),
    [
        *((COLOURS, reply, 1) for reply in lines(r"""
            2
            2.
            (2)
            **2**
            2) Green
            2. green
            Option 2
            Answer: 2
            The answer is 2, since it is leafy.
            Green.
            $\boxed{2}$
            It is 2, not 3.
            1. Look at image 3.¶2. There are 4 cards.¶3. The top one is leafy.¶Answer: 2
            1. red: no¶2. green: yes¶3. blue: no¶So the answer is 2.
            The caption says 3, but the answer is 2.
            3. Wait, actually 2.
        """)),
        *((COLOURS, reply, None) for reply in lines("""
            B
            5
            12
            2.5
            -2
            2 or 3
            Answer: 2, 3
            2. blue
            There are 2.
            2 cards are shown.
            It is in image 2.
            The caption suggests 2.
        """)),
        (COUNTS, "3", 2),
        (COUNTS, "3. 4", 2),
        (COUNTS, "Answer: 2) 3", 1),
        (COUNTS, "Option 3", 2),
        (COUNTS, "5", 3),
        (COUNTS, "Answer: 1", 0),
        (COUNTS, "The answer is 3.", None),
        (COUNTS, "There are 3.", None),
        (("1", "2", "3"), "The answer is 3.", 2),
        (("5", "1.5"), "1.5", 1),
        (("B", "A"), "A", 1),
        (tuple(f"thing {letter}" for letter in "abcdefghijkl"), "Answer: 12", 11),
    ],
)  # fmt: skip
def test_numbered_options_are_read_by_their_numbers(options, reply, pick):
    assert read_choice(reply, options, labels="numbers") == pick


@pytest.mark.parametrize(
    ("options", "reply", "pick"),
    [
        (COLOURS, "Green.", 1),
        (COLOURS, "The card is green.", 1),
        (COLOURS, "The caption says red, but it is leafy.\nAnswer: green", 1),
        (COLOURS, "B", None),
        (COLOURS, "2", None),
        (COLOURS, "Green or blue.", None),
        (COLOURS, "It is not green.", None),
        (COLOURS, "Green?", None),
        (COLOURS, "Purple.", None),
        (PETS, "Cat", 0),
        (COUNTS, "Three.", 1),
        (("B", "A"), "A", 1),
        (("yes", "no"), "Yes, there is a dog in the image.", 0),
        (("yes", "no"), "No, there is no dog in the image.", 1),
        (("Yes", "No"), "Yes. There is no other animal.", 0),
        (("yes", "no"), "I have no idea.", None),
    ],
)
def test_an_answer_in_words_is_read_by_its_text_alone(options, reply, pick):
    assert read_choice(reply, options, labels="none") == pick


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 26), st.data())
def test_a_number_is_read_wherever_its_letter_would_be(count, data):
    options = [f"thing {letter}{letter}" for letter in LETTERS[:count].lower()]
    index = data.draw(st.integers(0, count - 1))
    form = data.draw(st.sampled_from(["{}", "({})", "Answer: {}", "I choose {}.", "{} is correct.", "Not {}.", "{}?"]))
    by_letter = read_choice(form.format(LETTERS[index]), options)
    assert read_choice(form.format(index + 1), options, labels="numbers") == by_letter


@pytest.mark.parametrize(
    ("opens", "closes"),
    [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>thought\n", "<channel|>"), ("◁think▷", "◁/think▷")],
)
def test_no_familys_thinking_is_read_as_its_answer(opens, closes):
    assert read_choice(f"{opens}Answer: A{closes}B", PETS) == 1
    assert read_choice(f"{opens}Answer: A\nLet me check", PETS, cut_off=True) is None
