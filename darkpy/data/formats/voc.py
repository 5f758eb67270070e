"""Shapes in XML: Pascal VOC's file for each picture, and CVAT's one file for all."""

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darkpy.boxes import DIFFICULT, ORDINARY
from darkpy.data.formats.shapes import UNKNOWN, Annotation, Catalogue, Shape, Size, polygon, rotated
from darkpy.data.names import tidy
from darkpy.errors import DarkpyError

LINE = " line"  # an attribute that no XML can have, which holds where the element starts


def read_voc(text: str, path: str) -> Annotation:
    root = _parse(text, path)
    size = _size(root.findtext("size/width"), root.findtext("size/height"))
    # Label Studio declares the size as stored, although it shows pictures upright.
    annotation = Annotation(path, UNKNOWN if "Label Studio" in text else size)
    for thing in root.findall("object"):  # A `part` within it is no object.
        corners = [thing.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        is_difficult = thing.findtext("difficult", "").strip().lower() in ("1", "true")
        _add(annotation, thing, corners, DIFFICULT if is_difficult else ORDINARY)
    return annotation


def read_cvat(text: str, path: str) -> Catalogue:
    root, annotations = _parse(text, path), {}
    for image in root.findall("image"):
        size = _size(image.get("width"), image.get("height"))
        name = "/".join(filter(None, [image.get("subset"), image.get("name")]))
        annotation = annotations[name] = Annotation(path, size)
        for shape in image:
            if shape.tag == "polygon":
                _add(annotation, shape, re.split("[,;]", shape.get("points", "")))
            elif shape.tag == "box":
                _add(annotation, shape, [shape.get(side) for side in ("xtl", "ytl", "xbr", "ybr")])
            elif shape.tag != "tag":
                fault = f"this <{shape.tag}> is neither a box nor a polygon"
                annotation.add_fault(int(shape.attrib[LINE]), fault)
    declared = [tidy(label.text or "") for label in root.findall("meta/*/labels/label/name")]
    used = [str(shape.label) for annotation in annotations.values() for shape in annotation.shapes]
    return list(dict.fromkeys(declared + used)), annotations


def _add(annotation: Annotation, element: Element, texts: list, flag: int = ORDINARY) -> None:
    """`texts` has a box's sides, or a polygon's points."""
    line, name = int(element.attrib[LINE]), tidy(element.get("label") or element.findtext("name"))
    if not name:
        return annotation.add_fault(line, "the box has no class")
    try:
        numbers = tuple(float((text or "").replace(",", ".")) for text in texts)
        shape = (
            Shape(line, name, numbers, flag) if len(texts) == 4 else polygon(line, name, numbers)
        )
        annotation.shapes.append(rotated(shape, float(element.get("rotation") or 0)))
    except ValueError:
        annotation.add_fault(line, "the box lacks a number for one of its sides")


def _size(width: str | None, height: str | None) -> Size:
    try:
        return float(width or 0), float(height or 0)
    except ValueError:
        return UNKNOWN


def _parse(text: str, path: str) -> Element:
    """Entities are refused, since they can swell without limit or name other files."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {LINE: str(parser.CurrentLineNumber + blank_lines)})

    def refuse(*_: object) -> None:
        raise DarkpyError(f"{path}:{parser.CurrentLineNumber}: XML with entities is not read")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    content = text.lstrip()  # XML allows nothing before its declaration, but editors do
    blank_lines = text.count("\n", 0, len(text) - len(content))
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        fault = f"the XML is damaged: {expat.ErrorString(error.code)}"
        raise DarkpyError(f"{path}:{error.lineno + blank_lines}: {fault}") from None
    return builder.close()
