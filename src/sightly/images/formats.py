"""Tells a picture's format from its first bytes."""

import re

HEAD_BYTES = 64

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    # Canon CRW and CR3, Olympus, Panasonic, Fujifilm, Minolta, Sigma, Phase One. Other RAW
    # formats begin as any TIFF does.
    "RAW": rb"II\x1a\0\0\0HEAPCCDR|....ftypcrx |IIR[OS]\x08\0|MMOR\0\0|IIU\0"
    rb"|FUJIFILMCCD-RAW|\0MRM|FOVb|II\*\0....IIII",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(?:avi[fs]|(?:mif1|msf1|miaf)(?:....){1,8}avi[fs])",
    "HEIF": rb"....ftyp(?:he[iv][cxms]|mif1|msf1|miaf)",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "PNM": rb"P[1-6]\s+(?:#|\d+\s+\d+\s)",
    "PSD": rb"8BPS\0[\x01\x02]",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "OpenEXR": rb"v/1\x01",
    "Radiance": rb"#\?(?:RADIANCE|RGBE)\n",
}
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _SIGNATURES.items()}

# fmt: off
RAW_SUFFIXES = frozenset({
    "3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "iiq", "kdc", "mef", "mos",
    "mrw", "nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw", "x3f",
})
PICTURE_SUFFIXES = RAW_SUFFIXES | {
    "apng", "avif", "avifs", "bmp", "exr", "gif", "heic", "heics", "heif", "heifs", "hif", "j2k",
    "jfif", "jp2", "jpe", "jpeg", "jpg", "jxl", "mpo", "pbm", "pgm", "png", "pnm", "ppm", "psb",
    "psd", "tif", "tiff", "webp",
}
# fmt: on


def format_of(head: bytes) -> str | None:
    """The format of a file that begins with `head`, or None if it is no picture."""
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)


def suffix_of(name: str) -> str:
    """A file name's extension, in lower case and without the dot."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot else ""
