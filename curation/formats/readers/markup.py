"""Parses XML and YAML without letting a small file grow into a large one."""

import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from curation.formats.readers.cell_types import parse_cell
from curation.formats.text import decode_text
from curation.formats.values import MAX_DEPTH
from scenebox.errors import InvalidInput

MAX_YAML_BYTES = 2**20
_MAX_YAML_VALUES = 200_000
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")


def parse_xml(data: bytes, notes: list[str], encoding: str | None = None) -> Element:
    declared = _DECLARED_ENCODING.match(data[:200])
    own = declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else None
    text = decode_text(data, notes, own or encoding, is_certain=bool(own))
    try:
        return ElementTree.fromstring(_DECLARATION.sub("", text))
    except DefusedXmlException:
        raise InvalidInput("The XML declares entities, which are never expanded. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise InvalidInput(f"Not valid XML: {error}.") from None


def get_root_tag(head: str) -> str:
    """Return the name of the first element in the start of an XML text, or "" if there is none."""
    found = re.search(r"<([^\W\d][\w.:-]*)", re.sub(r"<!--.*?(?:-->|$)", "", head, flags=re.DOTALL))
    return found[1] if found else ""


def get_text(element: Element | None, path: str) -> str:
    """Return the trimmed text at a path under an element, or "" if either is missing."""
    return "" if element is None else (element.findtext(path) or "").strip()


def parse_xml_value(element: Element, depth: int = 0) -> Any:
    """Return an element's text as a typed value, or its children as a dict, with a list for a repeated tag."""
    if depth > MAX_DEPTH:
        raise InvalidInput(f"The XML is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if not len(element):
        return parse_cell((element.text or "").strip())
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag, []).append(parse_xml_value(child, depth + 1))
    return {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}


def parse_yaml(data: bytes, notes: list[str], typed: bool = True, encoding: str | None = None) -> Any:
    """Parse YAML. Scalars are typed like cells, because YAML's own rules make `no` false and `0012` ten."""
    if len(data) > MAX_YAML_BYTES:
        raise InvalidInput(f"A YAML file may have at most {MAX_YAML_BYTES:,} bytes.")
    values_left = _MAX_YAML_VALUES

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal values_left
        values_left -= 1 + len(node.value) // 100
        if depth > MAX_DEPTH or values_left < 0:
            raise InvalidInput(f"The YAML is nested over {MAX_DEPTH} deep, or has over {_MAX_YAML_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            pairs = ((key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode))
            values = {key: convert(value, depth + 1) for key, value in pairs}
            if isinstance(values.get("<<"), dict):  # This key merges another mapping into this one.
                inherited = values.pop("<<")
                return inherited | values
            return values
        if getattr(node, "style", None) or not typed:
            return node.value
        return None if node.value in ("", "~", "null") else parse_cell(node.value)

    try:
        root = yaml.compose(decode_text(data, notes, encoding).removeprefix("%YAML:1.0"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InvalidInput("Not valid YAML: " + " ".join(str(error).split())[:300]) from None
    except RecursionError:
        raise InvalidInput("The YAML is nested too deeply.") from None
    return None if root is None else convert(root, 0)
