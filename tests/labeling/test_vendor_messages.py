import pytest

from curation.labeling.vendors.transport import HttpFailure, Transport
from scenebox.errors import InvalidInput


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"id": "7f3a", "status_code": 400, "detail": "Bad key s3cr\\u0065t"}', "Bad key [secret]."),
        (
            '{"detail": "Not valid", "validation_errors": {"label_config": ["Too long."]}}',
            "Not valid. label config: Too",
        ),
        ('[{"name": ["It is taken."]}]', "name: It is taken."),
        ("Plain text", "Plain text"),
    ],
)
def test_a_vendors_refusal_is_put_into_words(body, words):
    def refuse():
        raise HttpFailure(400, body)

    with pytest.raises(InvalidInput) as raised:
        Transport("CVAT", ("s3cret",), in_background=False).call(refuse)
    assert str(raised.value).startswith(f"CVAT refused the request. (400) {words}")
