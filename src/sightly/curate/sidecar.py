"""Chooses a shot's XMP sidecars and sets properties in them, keeping everything else."""

import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from lxml import etree

from sightly.curate.shots import is_raw
from sightly.files import replacing
from sightly.images import xmp
from sightly.images.formats import suffix_of

Program = Literal["any", "lightroom", "darktable", "digikam"]

_ABOUT = f"{{{xmp.RDF}}}about"
_DESCRIPTION = f"{{{xmp.RDF}}}Description"
_PREFIXES = {
    "xmp": xmp.XMP,
    "sightly": xmp.SIGHTLY,
    "xmpDM": xmp.DYNAMIC_MEDIA,
    "digiKam": xmp.DIGIKAM,
}
_HISTORY = f"""<xmpMM:History xmlns:xmpMM="http://ns.adobe.com/xap/1.0/mm/" xmlns:rdf="{xmp.RDF}"
  xmlns:stEvt="http://ns.adobe.com/xap/1.0/sType/ResourceEvent#"><rdf:Seq>
  <rdf:li stEvt:action="saved" stEvt:softwareAgent="Sightly"/>
 </rdf:Seq></xmpMM:History>"""


def is_proprietary_raw(file: str) -> bool:
    """Whether Lightroom reads this file's sidecar."""
    return is_raw(file) and suffix_of(file) != "dng"


def sidecars_for(pictures: Sequence[Path], program: Program, shares_stem: bool) -> list[Path]:
    """Where to write for one shot. `shares_stem`: another shot has its name, but for the suffix."""
    has_raw = any(is_raw(picture.name) for picture in pictures)
    sidecars = []
    for picture in pictures:
        # IMG_1.xmp cannot speak for both IMG_1.jpg and IMG_1.png. Beside a RAW, it is the RAW's.
        owns_stem = is_raw(picture.name) if has_raw else not shares_stem
        full = xmp.full_name_sidecar(picture)
        base = xmp.base_name_sidecar(picture) if owns_stem else full
        existing = [sidecar for sidecar in (full, base) if os.path.lexists(sidecar)]
        if program != "any":
            sidecars += [*existing, base if program == "lightroom" else full]
        else:  # A second sidecar, with stars alone, could hide the keywords and edits in the first.
            sidecars += existing or ([full, base] if is_proprietary_raw(picture.name) else [full])
    return list(dict.fromkeys(sidecars))


def write_decision(sidecars: Sequence[Path], decision: xmp.Decision) -> None:
    """Save a person's flag and stars for one shot, as their own. A rejected shot has no stars.

    Raises SightlyError or OSError, as a rule before anything is changed.
    """
    flag, stars = decision
    roots = [read_or_begin(sidecar) for sidecar in sidecars]
    for sidecar in sidecars:
        check_writable(sidecar)
    for sidecar, root in zip(sidecars, roots, strict=True):
        properties: dict[str, object] = {name: by.get(flag) for name, by in xmp.FLAGS.items()}
        rating = xmp.rating_in(root)
        if stars or flag == "reject" or rating.stars != rating.written:  # else Sightly's stay
            # darktable and Bridge know a rejection only as a rating.
            properties[xmp.RATING] = xmp.REJECTED if flag == "reject" else stars
            properties[xmp.WRITTEN_RATING] = None
        write_properties(sidecar, root, {**properties, xmp.DECIDED: True})


def read_or_begin(sidecar: Path) -> etree._Element:
    return xmp.read_sidecar(sidecar) if os.path.lexists(sidecar) else xmp.empty_sidecar()


def check_writable(sidecar: Path) -> None:
    # Replacing a file would get round its being read-only, which is how people lock their edits.
    target = sidecar.resolve()
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not target.stat().st_mode & 0o200
    ):
        raise PermissionError(errno.EACCES, f"{sidecar.name} or its folder is read-only")


def lacks_history(root: etree._Element) -> bool:
    """Whether Sightly made this sidecar and it does not say so.

    darktable takes a sidecar that names no program for Lightroom's, and then develops the RAW
    differently. Another program's sidecar must go on being taken for whatever it was.
    """
    own = {_ABOUT, xmp.RATING, xmp.WRITTEN_RATING}
    return not root.attrib and all(
        len(each) == 0 and xmp.WRITTEN_RATING in each.attrib and own.issuperset(each.attrib)
        for each in xmp.descriptions(root)
    )


def write_properties(
    sidecar: Path, root: etree._Element, properties: Mapping[str, object | None]
) -> None:
    """Save `root`, the sidecar's content, with `properties` set, or removed where they are None."""
    target = sidecar.resolve()  # a linked sidecar stays a link
    with replacing(target) as partial:
        partial.write_bytes(with_properties(root, properties))
        if target.exists():
            shutil.copymode(target, partial)


def with_properties(root: etree._Element, properties: Mapping[str, object | None]) -> bytes:
    is_unsigned = lacks_history(root)
    _set(root, properties)
    if is_unsigned:
        _new_description(root, {}).append(etree.fromstring(_HISTORY))
    document = root.getroottree()
    declared = document.docinfo.standalone is not None
    return bytes(etree.tostring(document, encoding="UTF-8", xml_declaration=declared)) + b"\n"


def _set(root: etree._Element, properties: Mapping[str, object | None]) -> None:
    missing = {
        name: str(value)
        for name, value in properties.items()
        if not _replace(root, name, value) and value is not None
    }
    for description in xmp.descriptions(root):
        if len(description) == 0 and set(description.attrib) <= {_ABOUT}:
            description.getparent().remove(description)
    if missing:
        _new_description(root, missing)


def _new_description(root: etree._Element, attributes: Mapping[str, str]) -> etree._Element:
    about = next((each.get(_ABOUT, "") for each in xmp.descriptions(root)), "")
    used = {etree.QName(name).namespace for name in attributes}
    description = etree.SubElement(
        next(root.iter(f"{{{xmp.RDF}}}RDF")),
        _DESCRIPTION,
        {_ABOUT: about, **attributes},
        nsmap={prefix: space for prefix, space in _PREFIXES.items() if space in used},
    )
    description.tail = "\n "
    return description


def _replace(root: etree._Element, name: str, value: object | None) -> bool:
    """Change a property where it already stands, as an attribute or an element, if it does."""
    found = False
    for description in xmp.descriptions(root):
        if name in description.attrib:
            found = True
            if value is None:
                del description.attrib[name]
            else:
                description.set(name, str(value))
        for element in description.findall(name):
            found = True
            if value is None:
                description.remove(element)
            else:
                element.text = str(value)
    return found
