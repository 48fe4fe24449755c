"""What a recogniser is told to expect, and which language each speaker's utterance is taken for."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamseg.errors import SettingsError

MAX_VOCABULARY_CHARACTERS = 8000
TELLING_S = 2.0
"""An utterance of this length is enough to tell its language."""

_ODDS = 30.0
"""In such an utterance, another language must be this many times as likely as the speaker's last one."""
_WHISPERS_LANGUAGES = """
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
    bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek,
    en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician,
    gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian,
    hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, km khmer,
    kn kannada, ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy,
    mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, ne nepali,
    nl dutch, nn nynorsk, no norwegian, oc occitan, pa punjabi, pl polish, ps pashto, pt portuguese, ro romanian,
    ru russian, sa sanskrit, sd sindhi, si sinhala, sk slovak, sl slovenian, sn shona, so somali, sq albanian,
    sr serbian, su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog,
    tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese,
    zh chinese"""
_CODES: dict[str, str] = {name: code for code, name in re.findall(r"(\w+) ([\w ]+)", _WHISPERS_LANGUAGES)}
LANGUAGES = frozenset(_CODES.values())
_CODES |= {"fil": "tl", "nb": "no", "iw": "he", "jv": "jw"}


class Hints(NamedTuple):
    """The `languages` that may be spoken, as codes, or none for any. `vocabulary` has names and terms to expect."""

    languages: tuple[str, ...] = ()
    vocabulary: str = ""


def language_code(language: str) -> str:
    """Return Whisper's code for `en`, `EN`, `en-GB`, `en_GB.UTF-8` or `english`."""
    code = language.strip().lower().replace("_", "-").partition("-")[0]
    return _CODES.get(code, code)


def checked_hints(language: str | None, vocabulary: str | None, known: Collection[str]) -> Hints:
    """`language` is a list such as `en,es`, each of which must be `known`. `auto` and `multi` allow them all."""
    given = {language_code(part): part.strip() for part in (language or "").split(",") if part.strip()}
    for code, part in given.items():
        if code not in (*known, "auto", "multi"):
            codes = ", ".join(sorted(known))
            raise SettingsError(f"The speech model has no language {part!r:.40}.", f"Give one of: {codes}.")
    if len(vocabulary := vocabulary or "") > MAX_VOCABULARY_CHARACTERS:
        remedy = f"Give up to {MAX_VOCABULARY_CHARACTERS}, with the most important terms first."
        raise SettingsError(f"The vocabulary has {len(vocabulary)} characters.", remedy)
    languages = () if given.keys() & {"auto", "multi"} else tuple(given)
    return Hints(languages, " ".join(vocabulary.encode(errors="replace").decode().split()))


class LanguageTracker:
    """Remembers each speaker's language, so that a short "yes" does not change it and a whole sentence does."""

    def __init__(self) -> None:
        self._spoken: dict[str, str] = {}  # The latest speaker is last.

    def expected(self, speaker: str) -> str | None:
        """The speaker's last language, or else the last that anybody spoke."""
        return self._spoken.get(speaker) or next(reversed(self._spoken.values()), None)

    def choose(self, speaker: str, probabilities: Mapping[str, float], seconds: float) -> str:
        """The language of an utterance of `seconds`, for which the recogniser has these `probabilities`."""
        odds = _ODDS ** (TELLING_S / max(seconds, TELLING_S / 4))
        prior = dict.fromkeys(list(self._spoken.values()), odds**0.5) | {self._spoken.get(speaker, ""): odds}
        language = max(probabilities, key=lambda code: probabilities[code] * prior.get(code, 1.0))
        if seconds >= TELLING_S and 2 * probabilities[language] > sum(probabilities.values()):
            self._spoken.pop(speaker, None)
            self._spoken[speaker] = language
        return language
