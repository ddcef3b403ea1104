"""Decoding the text of files."""

import pytest

from curation.formats.text import decode_text
from scenebox import InvalidInput

WESTERN = "file,place\na.jpg,Köln – “Süd”\n"
RUSSIAN = "file,place\na.jpg,Москва\n"


@pytest.mark.parametrize("named", [None, "cp1251"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_a_note_whatever_is_named_for_other_files(encoding, named):
    notes = []
    assert [decode_text(text.encode(encoding), notes, named) for text in (WESTERN, "a,b", "")] == [WESTERN, "a,b", ""]
    assert notes == []


def test_any_other_encoding_is_named_with_a_sample_word():
    notes = []
    assert decode_text(WESTERN.encode("cp1252") + b"\x1a", notes) == WESTERN
    decode_text(RUSSIAN.encode("cp1251"), notes)
    decode_text("file,place\na.jpg,東京、大阪\n".encode("shift_jis"), notes)
    assert "Windows-1252. If 'Köln' is wrong" in notes[0] and "'Ìîñêâà'" in notes[1]
    assert len(notes) == 3 and all("encoding=" in note for note in notes)


def test_a_named_encoding_is_used_or_refused():
    notes = []
    assert decode_text(RUSSIAN.encode("cp1251"), notes, "CP1251") == RUSSIAN
    assert decode_text("猫".encode("gbk"), notes, "gbk", is_certain=True) == "猫"  # Its bytes are also UTF-8.
    assert notes == []
    for wrong in ("utf-8", "ascii"):
        with pytest.raises(InvalidInput, match=f"cannot be read as {wrong}"):
            decode_text(WESTERN.encode("cp1252"), notes, wrong)
