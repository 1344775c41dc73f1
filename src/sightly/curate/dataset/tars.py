"""A WebDataset tar with the kept samples, whose members are copied as they stand."""

from typing import BinaryIO

import msgspec

from sightly.curate.dataset.kept import KeptSamples, Scores
from sightly.sources.inputs import Columns, Input
from sightly.sources.tar_format import BLOCK, END, entry
from sightly.sources.tars import key_of, open_tar

SCORES = ".sightly.json"


def write_tar(shard: Input, columns: Columns, kept: KeptSamples, file: BinaryIO) -> None:
    keys = set(map(key_of, kept.waiting))
    key, parts, scores = "", list[bytes](), dict[str, Scores]()

    def end_sample() -> None:
        if scores:
            file.writelines(parts)
            # Several pictures under one key have their scores by extension.
            (first, *others) = scores.values()
            file.write(entry(key + SCORES, msgspec.json.encode(scores if others else first)))
        parts.clear()
        scores.clear()

    with open_tar(shard) as tar:
        endings: set[str] = set()
        for member in tar:
            name = member.name
            ending = name[len(own := key_of(name)) :]
            if own != key or ending in endings:
                end_sample()
                key, endings = own, set()
            endings.add(ending)
            if own in keys and member.is_file and ending != SCORES:
                content = tar.read()
                parts += member.header, content, END[: -member.size % BLOCK]
                if found := kept.take(name, content):
                    scores[ending.lstrip(".")] = found
        end_sample()
    file.write(END)
