"""Read the text files that hold labels, within limits on their nesting."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from ..errors import InputError

MAX_YAML_DEPTH = 20
MAX_YAML_ALIASES = 20


def read_bytes(path: str | Path, limit: int = -1) -> bytes:
    """Return a file's content, or only its first bytes."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. To use your own data, pass --data DIR."
        ) from error


def read_ascii(path: Path, limit: int = -1) -> bytes:
    """Return bytes in which ASCII words can be searched for, in any Unicode encoding."""
    return read_bytes(path, limit).replace(b"\0", b"")


def read_text(path: str | Path) -> str:
    """Read UTF-8, UTF-16 or UTF-32. A few class names are too little to tell a code page by."""
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not Unicode text, so its names cannot be known. Save "
            "the file with the encoding UTF-8."
        ) from None


def read_lines(path: Path) -> list[str]:
    """Return the lines without the space around them. Blank ones keep their place."""
    return [line.strip() for line in read_text(path).splitlines()]


def read_json(path: str | Path) -> Any:
    """Read JSON that is nested no deeper than Python's parser follows."""
    text = read_text(path)
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from error
    except RecursionError:
        raise InputError(
            f"{path} is nested past the limit of Python's parser, which is about 1,000 levels or "
            "more. Labels need five, so export it again."
        ) from None


def read_yaml(path: Path) -> Any:
    """Read YAML with every value as text, so that a class named "no" or "010" stays as written."""
    text, depth, aliases = read_text(path), 0, 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_YAML_DEPTH or aliases > MAX_YAML_ALIASES:
                raise InputError(
                    f"{path} is past the limits of {MAX_YAML_DEPTH} levels of nesting and "
                    f"{MAX_YAML_ALIASES} aliases. Write its paths and names out plainly."
                )
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_xml(path: Path) -> ElementTree.Element:
    """Read XML in the encoding that it declares, with tags in lower case and no namespace.

    The parser fetches no external entity, and limits how far internal ones expand.
    """
    content = read_bytes(path)
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is not valid XML: {error}. Correct it, and save it with the encoding UTF-8."
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root
