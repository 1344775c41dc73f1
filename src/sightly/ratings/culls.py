"""Turns a photographer's picks, rejections and stars into ratings from 1 to 5."""

from collections.abc import Hashable, Sequence

from sightly.images.xmp import Decision

_WORST, _BEST = 1, 5


def ratings_of_cull(decisions: Sequence[Decision], bursts: Sequence[Hashable]) -> list[int | None]:
    """A rating for each of `decisions`, or None where nothing can be learned from it.

    Where only keepers are marked, the cull is taken as finished, and the rest as not kept.
    `bursts` has a name for each, which the frames of a burst share.
    """
    ratings = [
        _WORST if flag == "reject" else stars or (_BEST if flag == "pick" else None)
        for flag, stars in decisions
    ]
    pairs = list(zip(bursts, decisions, strict=True))
    kept = {burst for burst, (flag, stars) in pairs if flag == "pick" or stars}
    # A frame that lost to its twin says nothing against what the two show.
    is_twin = [burst in kept and flag != "pick" and not stars for burst, (flag, stars) in pairs]
    ratings = [None if twin else rating for rating, twin in zip(ratings, is_twin, strict=True)]
    given = set(filter(None, ratings))
    if not kept or (len(given) > 1 and min(given) < 4):
        return ratings
    return [
        (rating if len(given) > 1 else _BEST) if rating else None if twin else _WORST
        for rating, twin in zip(ratings, is_twin, strict=True)
    ]
