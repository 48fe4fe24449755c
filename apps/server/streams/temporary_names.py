"""Which of the names that clients choose for their streams will not come again."""

import re

_HEX = "[0-9A-Fa-f]"
_TEMPORARY = re.compile(rf"{_HEX}{{8}}(-?{_HEX}{{4}}){{3}}-?{_HEX}{{12}}|\Abrowser-[0-9a-z]{{4}}\Z")


def is_temporary(name: str) -> bool:
    """A name is temporary if it holds a UUID, or if the page has made it up."""
    return bool(_TEMPORARY.search(name))
