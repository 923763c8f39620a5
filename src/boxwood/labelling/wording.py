"""Messages that were written for the command line, as the studio's page shows them."""

import os
import re

from boxwood.labelling.store import Store, as_text

_OPTION = re.compile(r"(?<![^\s(`])--[a-z]")
_SENTENCE_GAP = re.compile(r"(?<=\.) (?=[A-Z])")
_ALTERNATIVE = re.compile(r",? or (?=.*\s--[a-z])|, unless (?=.*\s--[a-z])")


def for_page(message: str, store: Store) -> str:
    """A message without the advice that needs a command's option, and with short paths."""
    message = as_text(message)
    places = {store.folder, store.source, store.get_path("root")}
    for place in sorted((as_text(str(one)) for one in places if one), key=len, reverse=True):
        name = os.path.basename(place)  # noqa: PTH119 - it is text here
        if name:
            message = message.replace(f"{place}{os.sep}", "").replace(f"{place}:", f"{name}:")
    message = message.replace("More --minutes or more ", "More ")
    return " ".join(filter(None, map(_without_options, _SENTENCE_GAP.split(message)))) or message


def _without_options(sentence: str) -> str:
    if not _OPTION.search(sentence):
        return sentence
    first = _ALTERNATIVE.split(sentence)[0]
    return "" if _OPTION.search(first) else f"{first}."
