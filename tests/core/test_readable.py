import pytest

from curation.core.readable import readable, readable_field, readable_title

_DIGEST = "0123456789abcdef"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"Pack _query-{_DIGEST}@v2", "Pack a selection (v2)"),
        (f'speed > 3 and not in_set("_picked-{_DIGEST}")', "speed > 3 and not a selection"),
        ('a = 1 and not asset.id in ("1","22", "333")', "a = 1 and not 3 selected assets"),
        ('asset.id in ("1","22","3…', "a selection"),
        ('in_set("_deleted-12-train")', 'in_set("(deleted) train")'),
        ('in_set("my_query-1") and `my field` = 2', 'in_set("my_query-1") and `my field` = 2'),
    ],
)
def test_hidden_sets_and_lists_of_ids_become_words(text, words):
    assert readable(text) == words


def test_fields_lose_their_backticks_and_users_names_keep_theirs():
    assert readable_field("object.`is it`.`a``b`") == "object.is it.a`b"
    assert (
        readable_title("Set camera.`lens type` on “a `b` c” in /a`b`") == "Set camera.lens type on “a `b` c” in /a`b`"
    )
    assert readable_title("exists(`lens type`)") == "exists(lens type)"
