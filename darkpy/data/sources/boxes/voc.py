"""Boxes in XML: Pascal VOC's file for each picture, and CVAT's one file for all."""

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darkpy.boxes import DIFFICULT, ORDINARY
from darkpy.data.sources.boxes.annotations import Annotation, Box, tidy
from darkpy.data.sources.boxes.yolo import bounds
from darkpy.data.sources.image_files import File
from darkpy.data.sources.tree import read_text
from darkpy.errors import DarkpyError

LINE = " line"  # an attribute that no XML can have, which holds where the element starts


def read_voc(file: File) -> Annotation:
    try:
        root = _parse(file)
    except DarkpyError as error:
        return Annotation(str(file), faults=[str(error)], is_damaged=True)
    size = _size(root.findtext("size/width"), root.findtext("size/height"))
    annotation = Annotation(str(file), size)
    for thing in root.findall("object"):  # a `part` within it is no object
        corners = [thing.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        is_difficult = thing.findtext("difficult", "").strip().lower() in ("1", "true")
        _add(annotation, thing, thing.findtext("name"), corners, is_difficult)
    return annotation


def is_voc(file: File) -> bool | None:
    """A file without objects tells nothing."""
    text = read_text(file)
    return True if "<bndbox" in text else None if "<annotation" in text else False


def read_cvat(file: File) -> tuple[list[str], dict[str, Annotation]]:
    """The classes, and the annotation of each picture that the file names."""
    root, annotations = _parse(file), {}
    for image in root.findall("image"):
        size = _size(image.get("width"), image.get("height"))
        name = "/".join(filter(None, [image.get("subset"), image.get("name")]))
        annotation = annotations[name] = Annotation(str(file), size)
        for shape in image:
            if shape.tag == "polygon":
                points = re.split("[,;]", shape.get("points", ""))
                _add(annotation, shape, shape.get("label"), [*points])
            elif shape.tag == "box" and not shape.get("rotation", "").strip("0."):
                corners = [shape.get(side) for side in ("xtl", "ytl", "xbr", "ybr")]
                _add(annotation, shape, shape.get("label"), corners)
            elif shape.tag != "tag":
                fault = f"this <{shape.tag}> is neither an upright box nor a polygon"
                annotation.add_fault(int(shape.attrib[LINE]), fault)
    declared = [tidy(label.text or "") for label in root.findall("meta/*/labels/label/name")]
    used = [str(box.label) for annotation in annotations.values() for box in annotation.boxes]
    return list(dict.fromkeys(declared + used)), annotations


def _add(
    annotation: Annotation,
    element: Element,
    name: str | None,
    texts: list[str | None],
    is_difficult: bool = False,
) -> None:
    line, name = int(element.attrib[LINE]), tidy(name or "")
    try:
        numbers = [float((text or "").replace(",", ".")) for text in texts]
        corners = tuple(numbers) if len(numbers) == 4 else bounds(numbers)
    except ValueError:
        return annotation.add_fault(line, "the box lacks a number for one of its sides")
    if not name:
        return annotation.add_fault(line, "the box has no class")
    annotation.boxes.append(Box(line, name, corners, DIFFICULT if is_difficult else ORDINARY))


def _size(width: str | None, height: str | None) -> tuple[float, float]:
    try:
        return float(width or 0), float(height or 0)
    except ValueError:
        return 0, 0


def _parse(file: File) -> Element:
    """Entities are refused, since they can swell without limit or name other files."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {LINE: str(parser.CurrentLineNumber + blank_lines)})

    def refuse(*_: object) -> None:
        raise DarkpyError(f"{file}:{parser.CurrentLineNumber}: XML with entities is not read")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    text = read_text(file)
    content = text.lstrip()  # XML allows nothing before its declaration, but editors do
    blank_lines = text.count("\n", 0, len(text) - len(content))
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        fault = f"the XML is damaged: {expat.ErrorString(error.code)}"
        raise DarkpyError(f"{file}:{error.lineno + blank_lines}: {fault}") from None
    return builder.close()
