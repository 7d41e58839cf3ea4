from mogr.data.item import Item


def test_an_option_that_repeats_the_answer_is_right():
    item = Item(uid="1", question="What is it?", options=("cat", "dog", "cat", "Cat"), correct_index=2)
    assert [item.is_right(index) for index in (0, 1, 2, 3, None)] == [True, False, True, False, False]
