"""Tests accounts, schemas, and the conversions that need no vendor."""

import numpy as np
import pytest
from django.forms.models import model_to_dict
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from curation.accounts.encryption import decrypt
from curation.formats.label_studio_regions import decode_brush, encode_brush
from curation.labeling.models import VendorAccount
from curation.labeling.prelabels import convert_to_schema
from curation.labeling.schemas import clean_schema, format_schema_text, parse_schema_text
from curation.labeling.services import save_account
from curation.labeling.vendors.segments import SegmentsConnector
from scenebox import Conflict, InvalidInput
from scenebox.geometry import decode_mask
from tests.support.vendors.base import KEY, WEBHOOK_SECRET

NOWHERE = "http://127.0.0.1:9"
TYPED = {"box": 'car, traffic light, "bus, double"', "attributes": "pose: sitting, lying\nage: number"}


def add_account(project, secret=KEY, **fields):
    account = VendorAccount(project=project, **{"name": "a", "vendor": "cvat", "url": NOWHERE} | fields)
    return save_account(account, secret, WEBHOOK_SECRET, "http://testserver/")


def test_secrets_are_stored_encrypted_under_the_servers_key(project, settings):
    account = add_account(project, f"\ufeff {KEY}\r\n")
    assert decrypt(account.encrypted_secret) == KEY
    stored = f"{VendorAccount.objects.values().get()} {model_to_dict(account)}"
    assert KEY[5:15] not in stored
    assert WEBHOOK_SECRET[6:16] not in stored
    settings.SECRET_KEY = "another"
    with pytest.raises(Conflict, match="Enter it again"):
        decrypt(account.encrypted_secret)


def test_a_stored_key_never_goes_to_another_host(project):
    account = add_account(project)
    save_account(account, "", "", "")
    assert decrypt(account.encrypted_secret) == KEY
    account.url = "http://127.0.0.2:9"
    with pytest.raises(InvalidInput, match="needed again whenever the URL changes"):
        save_account(account, "", "", "")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"url": "127.0.0.1:9"}, "as in https://example.com"),
        ({"url": "http://ada:secret@127.0.0.1:9"}, "without a password"),
        ({"url": "", "vendor": "label-studio"}, "Label Studio's URL"),
        ({"secret": f"Token {KEY}"}, "The key has a space"),
        ({"secret": ""}, "Give the account's API key"),
        ({"organization": "a\r\nX-Other: 1"}, "The organization has"),
        ({"name": "a/b"}, "no slash"),
    ],
)
def test_a_faulty_account_is_refused_without_quoting_a_secret(project, fields, words):
    with pytest.raises(InvalidInput, match=words) as refusal:
        add_account(project, **fields)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: f"\ufeff{text}\n\n",
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("car, ", " car \t"),
        lambda text: text.replace("light, ", "light,\n").replace("number", " Number"),
        lambda text: text.replace("traffic ", "traffic\xa0"),
    ],
)
def test_a_schema_reads_the_same_however_it_is_typed(retyped):
    schema = parse_schema_text({name: retyped(text) for name, text in TYPED.items()})
    assert schema == parse_schema_text(TYPED) == parse_schema_text(format_schema_text(schema))
    assert schema.classes == {"box": ["car", "traffic light", "bus, double"]}


@pytest.mark.parametrize(
    ("classes", "attributes", "words"),
    [
        ({}, [], "at least one shape type"),
        ({"box": "car"}, [], "in a list"),
        ({"box": ["car", " car"]}, [], "'car' is given twice"),
        ({"box": ["a"] * 1_001}, [], "at most 1,000"),
        ({"box": [None]}, [], "class"),
        ({"box": ["car"]}, [{"name": "pose", "choices": ["one"]}], "two or more choices"),
        ({"box": ["car"]}, [{"name": "pose", "type": ["text"]}], "must be one of"),
        ({"box": ["car"]}, [{"name": "labeling_round"}], "cannot be named"),
        ({"classification": ["day"]}, [{"name": "note"}], "classification alone"),
    ],
)
def test_a_faulty_schema_is_refused(classes, attributes, words):
    with pytest.raises(InvalidInput, match=words):
        clean_schema(classes, attributes)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=150)))
def test_a_brush_mask_survives_its_coding(pixels):
    assert np.array_equal(decode_brush(encode_brush(pixels), *pixels.shape[::-1]), pixels)


@given(st.integers(0, 20))
def test_a_brush_mask_that_is_cut_short_is_refused(length):
    with pytest.raises(InvalidInput, match="cut short"):
        decode_brush(encode_brush(np.eye(9, dtype=bool))[:length], 9, 9)


def test_an_old_or_altered_webhook_of_segments_is_refused(segments):
    def is_taken(age, ending=b""):
        _, headers, body = segments.webhook(age)
        return SegmentsConnector.verify_webhook(WEBHOOK_SECRET, headers, body + ending)

    assert [is_taken(10), is_taken(1_000), is_taken(10, b" ")] == [True, False, False]


def test_a_polygon_becomes_the_mask_of_the_pixels_whose_centres_it_holds():
    outlines = [[[2, 3], [12, 3], [12, 11], [2, 11]], [[20, 0], [32, 0], [32, 6.2]]]
    polygon = {"type": "polygon", "label": "car", "polygons": outlines, "attributes": {}}
    x, y = np.meshgrid(np.arange(32) + 0.5, np.arange(24) + 0.5)
    expected = ((x > 2) & (x < 12) & (y > 3) & (y < 11)) | (y < (x - 20) * 6.2 / 12)
    assert np.array_equal(
        decode_mask(convert_to_schema(clean_schema({"mask": ["car"]}), polygon, (32, 24))["mask"]), expected
    )
