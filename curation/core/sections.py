"""Lets an app add a section to a page of a lower app."""

from collections import defaultdict

SECTIONS: dict[str, list[str]] = defaultdict(list)
"""The templates for each kind of page, such as "version". The tag `sections` renders them in the page's context."""


def register_section(page: str, template: str) -> None:
    SECTIONS[page].append(template)
