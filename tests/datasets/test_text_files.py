"""How label files are saved makes no difference, and their nesting is limited."""

import json
import re
import time

import pytest
from label_writers import (
    coco,
    draw,
    paint,
    read,
    write,
    write_csv,
    write_labelme,
    write_voc,
    write_yolo,
)

from mmdet_matrixnets.datasets.text_files import read_yaml
from mmdet_matrixnets.errors import InputError

NAMES = ["café", "梁"]
OBJECTS = {"é.png": [("梁", [1, 2, 30, 4]), ("café", [5, 9, 5, 20])], "empty.png": []}


def yolo(root, file, text):
    write(root / file, text)
    write(root / "list.txt", "images/é.png\nimages/empty.png\n")
    write_yolo(root / "labels", OBJECTS, NAMES)


def masks(root):
    write(root / "labels.txt", "梁\ncafé\n")
    for file, each in OBJECTS.items():
        paint(root / "SegmentationClass" / file, [(n, box) for n, (_, box) in enumerate(each, 1)])


WRITERS = {
    "coco": lambda root: write(
        root / "train.json", json.dumps(coco(OBJECTS, NAMES), indent=1, ensure_ascii=False)
    ),
    "yaml": lambda root: yolo(root, "data.yaml", "train: list.txt\nnames:\n  1: 梁\n  0: café\n"),
    "classes": lambda root: yolo(root, "classes.txt", "café\n梁\n"),
    "labelme": lambda root: write_labelme(root / "images", OBJECTS),
    "voc": lambda root: write_voc(root / "annotations", OBJECTS),
    "csv": lambda root: write_csv(root / "labels.csv", OBJECTS),
    "masks": masks,
}


def spaced(text):
    """Pad lines, names, cells and numbers, wherever the syntax allows it."""
    text = re.sub(r"(?<=\d) (?=\d)", " \t ", text)
    text = re.sub("(café|梁)", r" \1 ", text.replace(",", " , "))
    return "\n" + text.replace("\n", "  \n") + "\n\n"


def capitals(text):
    """Change the case of XML's tags, YAML's keys, a table's header and the names of files."""
    return re.sub(
        r"</?\w+>|^train:|^names:|^filename,.*|\w+\.png|rectangle",
        lambda m: m[0].upper(),
        text,
        flags=re.M,
    )


CHANGES = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "double spacing": lambda text: text.replace("\n", "\n\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "padding": lambda text: spaced(text).encode(),
    "combining accents": lambda text: text.replace("é", "e\u0301").encode(),
    "capitals": lambda text: capitals(text).encode(),
}


def rewrite(root, change):
    for path in list(root.rglob("*.*")):
        if path.suffix != ".png":
            path.write_bytes(change(path.read_text("utf-8")))


@pytest.fixture(params=WRITERS)
def root(request, tmp_path):
    draw(tmp_path / "images", OBJECTS)
    WRITERS[request.param](tmp_path)
    return tmp_path


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_every_reader_gives_the_same_boxes(root, change):
    rewrite(root, change)
    assert read(root) == OBJECTS


def test_folders_and_suffixes_may_be_in_capitals(root):
    for path in sorted(root.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))
    assert read(root) == {name.upper(): each for name, each in OBJECTS.items()}


def test_a_code_page_is_refused_and_not_guessed(root):
    rewrite(root, lambda text: text.encode("gbk"))
    with pytest.raises(InputError, match="with the encoding UTF-8"):
        read(root)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9))
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("data.yaml", f"{ALIASES}train: .\nnames: [*a9]", "20 aliases"),
        ("data.yaml", "names: " + "[" * 100_000 + "]" * 100_000, "20 levels"),
        ("train.json", '{"images": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}", "nested past"),
        ("a.json", '{"shapes": ' + "[" * 1_000_000 + "]" * 1_000_000 + "}", "nested past"),
        (
            "a.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "cat">{ENTITIES}]><annotation>&e9;</annotation>',
            "XML",
        ),
    ],
    ids=["aliases", "yaml", "coco", "labelme", "entities"],
)
def test_a_file_past_the_limits_is_refused_within_a_second(tmp_path, file, text, message):
    write(tmp_path / file, text)
    start = time.process_time()
    with pytest.raises(InputError, match=message):
        read(tmp_path)
    assert time.process_time() - start < 1


def test_yaml_at_the_limits_is_read(tmp_path):
    text = f"a: &a x\nb: [{'*a,' * 20}]\nc: {'[' * 19}{']' * 19}"
    assert read_yaml(write(tmp_path / "a.yaml", text))["b"] == ["x"] * 20
