"""Recognising a user's class name as one of the classes of `everyday`."""

from collections.abc import Iterable

# Words that also name something else, such as "plate", "bike" and "player", are left out.
_SYNONYMS = {
    "person": "people, pedestrian, human, man, men, woman, women, child, children, worker",
    "face": "human face",
    "bicycle": "pushbike",
    "motorcycle": "motorbike, moped",
    "car": "automobile, passenger car, sedan, suv, taxi",
    "bus": "minibus, school bus",
    "truck": "lorry, lorries, pickup, pickup truck",
    "number plate": "licence plate, license plate, registration plate, car plate",
    "cat": "kitten",
    "dog": "puppy, puppies",
    "cow": "cattle",
    "airplane": "aeroplane, aircraft, plane",
    "boat": "ship",
}


def known_class(name: str, classes: Iterable[str]) -> str | None:
    """The one of `classes` that a name means, in any case, spelling or number; or None."""
    for known in classes:
        words = [known, *_SYNONYMS.get(known, known).split(",")]
        if _letters(name) in {_letters(word) + end for word in words for end in ("", "s", "es")}:
            return known
    return None


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
