import numpy as np
import PIL.Image
import pytest

from mogr import Image, Video
from mogr.data.derived import YesNoWording, as_yes_no, unreadable, why_not_yes_no, with_helpful_caption, wrong_options
from mogr.errors import MogrError
from tests.data.test_video import record
from tests.plain import picture, question

WORDING = YesNoWording("{question} Is it {option}?", "Think of {option}.", "Not {option}, but {other}.")


def test_a_yes_no_question_has_a_caption_that_suggests_the_wrong_answer():
    right, wrong = (as_yes_no(question(), option, WORDING) for option in (1, 2))
    assert (right.question, right.answer, right.caption) == ("Which one? Is it dog?", "Yes", "Not dog, but cat.")
    assert (wrong.question, wrong.answer, wrong.caption) == ("Which one? Is it eel?", "No", "Think of eel.")
    assert right.uid != wrong.uid
    assert as_yes_no(question(), 1, WORDING, suggest_yes=True).caption == "Think of dog."
    assert as_yes_no(question(), 0, WORDING, suggest_yes=False).caption == "Not cat, but eel."


def test_users_text_stays_text_and_a_repeated_answer_is_no_wrong_option():
    item = question(question="Is {x} {0}?", options=("The {dog}.", "{dog}", "None of the above", "eel"))
    assert wrong_options(item) == [3]
    assert (asked := as_yes_no(item, 0, WORDING)).question == "Is {x} {0}? Is it The {dog}?" and asked.answer == "Yes"
    assert with_helpful_caption(item, "{question} {answer}").caption == "Is {x} {0}? {dog}"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"label": "text"}, "a text item"),
        ({"image": None}, "no image"),
        ({"options": ("<image 1>", "<image 2>")}, "options are images"),
        ({"options": ("yes", "No.")}, "yes/no question already"),
        ({"options": ("cat", "None of the above")}, "all its options"),
        ({"question": "Which is not there?"}, "all its options"),
        ({"options": ("Dog", "dog")}, "no wrong option"),
    ],
)
def test_an_item_that_cannot_become_a_yes_no_question_says_why(fields, reason):
    assert reason in why_not_yes_no(question(**fields))
    with pytest.raises(MogrError, match=reason):
        as_yes_no(question(**fields), 0, WORDING)


@pytest.mark.parametrize("side", [64, 1600])
def test_an_image_of_any_size_loses_all_but_its_coarsest_detail(side, tmp_path):
    board = np.indices((8, 8)).sum(0) % 2 * 255
    PIL.Image.fromarray(board.astype(np.uint8)).resize((side, side), 0).save(tmp_path / "board.png")
    blurred = unreadable(question(image=Image(str(tmp_path / "board.png")))).image.load()
    assert blurred.size == (side, side)
    assert np.asarray(blurred)[side // 4 : -side // 4, side // 4 : -side // 4].std() < 5


def test_helpful_captions_can_share_one_unreadable_picture_or_video(tmp_path):
    first, second = question("a"), question("b", image=picture(90, 60, 1), correct_index=2)
    helped = with_helpful_caption(second, "It is {answer}.", picture_of=first)
    assert (helped.caption, helped.label, helped.answer) == ("It is eel.", "text", "eel")
    assert helped.media == unreadable(first).media != first.media
    record(tmp_path / "clip.mp4", 4)
    clip = question(image=None, video=Video(str(tmp_path / "clip.mp4")))
    assert with_helpful_caption(clip, "{answer}", picture_of=first).video.digest != clip.video.digest


def test_every_one_of_several_images_is_blurred():
    item = question(image=None, images=[picture(60, 60, 1), picture(30, 90, 2)])
    helped = with_helpful_caption(item, "{answer}", picture_of=question())
    assert [image.load().size for image in helped.images] == [(60, 60), (30, 90)]
    assert not {image.digest for image in helped.images} & {image.digest for image in item.images}
