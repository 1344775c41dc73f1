"""Sets the stars in an XMP sidecar, and keeps everything else in it."""

import errno
import os
import shutil
from pathlib import Path

from lxml import etree

from sightly.files import replacing
from sightly.images.xmp import RATING, RDF, SIGHTLY, WRITTEN_RATING, XMP, descriptions

_ABOUT = f"{{{RDF}}}about"


def check_writable(sidecar: Path) -> None:
    # Replacing a file would get round its being read-only, which is how people lock their edits.
    target = sidecar.resolve()
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not target.stat().st_mode & 0o200
    ):
        raise PermissionError(errno.EACCES, f"{sidecar.name} or its folder is read-only")


def write_stars(sidecar: Path, root: etree._Element, stars: int) -> None:
    """Save `root`, the sidecar's content, with `stars` as its rating, marked as Sightly's."""
    if missing := [name for name in (RATING, WRITTEN_RATING) if not _replace(root, name, stars)]:
        about = next((each.get(_ABOUT, "") for each in descriptions(root)), "")
        description = etree.SubElement(
            next(root.iter(f"{{{RDF}}}RDF")),
            f"{{{RDF}}}Description",
            {_ABOUT: about, **dict.fromkeys(missing, str(stars))},
            nsmap={"xmp": XMP, "sightly": SIGHTLY},
        )
        description.tail = "\n "
    document = root.getroottree()
    declared = document.docinfo.standalone is not None
    target = sidecar.resolve()  # a linked sidecar stays a link
    with replacing(target) as partial:
        partial.write_bytes(
            etree.tostring(document, encoding="UTF-8", xml_declaration=declared) + b"\n"
        )
        if target.exists():
            shutil.copymode(target, partial)


def _replace(root: etree._Element, name: str, stars: int) -> bool:
    """Set a property where it already stands, as an attribute or an element, if it does."""
    found = False
    for description in descriptions(root):
        if name in description.attrib:
            description.set(name, str(stars))
            found = True
        for element in description.iterchildren(name):
            element.text = str(stars)
            found = True
    return found
