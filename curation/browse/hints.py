"""What the query box offers for plain words while they are typed."""

from typing import Any

from django.urls import reverse

from curation.accounts.models import Project
from curation.core.formatting import format_count
from curation.query.hints import MAX_HINTED_CHARACTERS, find_hints
from curation.query.language.corrections import get_plain_words
from curation.query.language.parser import parse_field
from curation.query.versions import get_catalogue


def get_meaning_address(project: Project, words: str, version: str) -> str:
    """Return the address of a search by meaning. It is empty for a version, which has no embeddings."""
    return reverse("explore", args=[project.name], query={"text": words}) if words and not version else ""


def list_searches(project: Project, text: str, completion: dict[str, Any], version: str) -> list[dict[str, str]]:
    """Return the searches for the text, each with a `query` or an `address`, unless it may yet become a query."""
    words = get_plain_words(text) if len(text) <= MAX_HINTED_CHARACTERS else ""
    typed = text[completion["start"] :].lower()
    if len(words) < 2 or any(each["text"].lower().startswith(typed) for each in completion["suggestions"]):
        return []
    first = next((word for word in words.replace("(", " ").split() if word.lower() != "not"), None)
    if first is None or get_catalogue(project, version).field(parse_field(first), in_object=False).is_known:
        return []
    if any(each["text"].startswith("object(") for each in completion["suggestions"]):
        return []
    searches = [
        {"title": f"Search {hint.searches.lower()}", "note": format_count(hint.count), "query": hint.query}
        for hint in find_hints(project, text, version)
    ]
    if address := get_meaning_address(project, words, version):
        searches.append({"title": "Search by meaning", "note": "", "address": address})
    return searches
