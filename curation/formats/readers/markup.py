"""Parses XML and YAML without letting a small file grow into a large one."""

import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from curation.formats.cells import typed_cell
from curation.formats.text import decode_text
from curation.formats.values import MAX_DEPTH
from scenebox.errors import InvalidInput

MAX_YAML_BYTES = 2**20
_MOST_YAML_VALUES = 200_000
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")


def parse_xml(data: bytes, notes: list[str]) -> Element:
    declared = _DECLARED_ENCODING.match(data[:200])
    encoding = declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else None
    try:
        return ElementTree.fromstring(_DECLARATION.sub("", decode_text(data, notes, encoding)))
    except DefusedXmlException:
        raise InvalidInput("The XML declares entities, which are never expanded. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise InvalidInput(f"Not valid XML: {error}.") from None


def text_in(element: Element | None, path: str) -> str:
    return "" if element is None else (element.findtext(path) or "").strip()


def xml_value(element: Element, depth: int = 0) -> Any:
    """Text as a typed value, and children as an object, in which a repeated tag gives a list."""
    if depth > MAX_DEPTH:
        raise InvalidInput(f"The XML is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if not len(element):
        return typed_cell((element.text or "").strip())
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag, []).append(xml_value(child, depth + 1))
    return {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}


def parse_yaml(data: bytes, notes: list[str], typed: bool = True) -> Any:
    """Scalars are typed like cells, not by YAML's rules, which make `no` false and `0012` ten."""
    if len(data) > MAX_YAML_BYTES:
        raise InvalidInput(f"A YAML file may have at most {MAX_YAML_BYTES:,} bytes.")
    values_left = _MOST_YAML_VALUES

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal values_left
        values_left -= 1 + len(node.value) // 100
        if depth > MAX_DEPTH or values_left < 0:
            raise InvalidInput(f"The YAML is nested over {MAX_DEPTH} deep, or has over {_MOST_YAML_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            pairs = ((key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode))
            values = {key: convert(value, depth + 1) for key, value in pairs}
            return values.pop("<<") | values if isinstance(values.get("<<"), dict) else values
        if getattr(node, "style", None) or not typed:
            return node.value
        return None if node.value in ("", "~", "null") else typed_cell(node.value)

    try:
        root = yaml.compose(decode_text(data, notes).removeprefix("%YAML:1.0"), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InvalidInput("Not valid YAML: " + " ".join(str(error).split())[:300]) from None
    except RecursionError:
        raise InvalidInput("The YAML is nested too deeply.") from None
    return None if root is None else convert(root, 0)
