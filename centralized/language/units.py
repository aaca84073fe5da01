"""The words after a number: a unit, which can be dropped, or something that changes its value."""

import re

_SPELLINGS = {
    "percent": "% percent pct",
    "dollar": "$ dollar usd",
    "euro": "€ euro eur",
    "pound": "£ pound gbp lb",
    "yen": "¥ yen jpy yuan",
    "rupee": "₹ rupee inr",
    "cent": "¢ cent",
    "degree": "° degree deg",
    "radian": "radian rad",
    "mm": "mm millimeter millimetre",
    "cm": "cm centimeter centimetre",
    "m": "m meter metre",
    "km": "km kilometer kilometre",
    "in": "in inch inches",
    "ft": "ft foot feet",
    "yd": "yd yard",
    "mi": "mi mile",
    "mg": "mg milligram",
    "g": "g gram",
    "kg": "kg kilogram kilo",
    "oz": "oz ounce",
    "ton": "ton tonne",
    "ml": "ml milliliter millilitre",
    "l": "l liter litre",
    "gal": "gal gallon",
    "s": "s sec second",
    "min": "min minute",
    "h": "h hr hour",
    "day": "day",
    "week": "week wk",
    "month": "month",
    "year": "year yr",
}
_UNITS = {
    spelling + plural: unit
    for unit, spellings in _SPELLINGS.items()
    for spelling in spellings.split()
    for plural in ("", "s")
} | {"ms": "ms", "mph": "mi", "kph": "km", "kmh": "km"}
_SHORT_WORDS = re.findall(
    r"\w+", "a an at by of on to sq cu kw kwh hz gb mb kb pcs pts mpg rpm bpm tsp tbsp tv"
)
# After a number, each of these makes it another number, a bound or a guess.
_QUALIFIER = re.compile(
    r"hundreds?|thousands?|\w+illions?|dozen|lakhs?|crores?|hal(?:f|ves)|thirds?|quarter"
    r"|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths?|one|two|three|four|five|six"
    r"|seven|eight|nine|ten|squared|cubed|factorial|power|root|sqrt|doubled|tripled|halved"
    r"|plus|minus|negative|divided|multiplied|mod|modulo|sin|cos|tan|log|exp|pi|alpha|beta"
    r"|gamma|delta|theta|lambda|sigma|omega|phi|or|and|than|least|most|over|under|above|below"
    r"|not|no|never|wrong|incorrect|maybe|perhaps|possibly|bc|bce|[ap]\.?m\.?|abc|abcd|xyz"
)


def are_units(words: str, is_text: bool = False) -> bool:
    """Return whether the words only say what is counted, as "km per hour" and "red apples" do.

    "xy", "squared" and "or more" do not. A single letter is a variable unless `is_text` is set.
    """
    words = re.sub(r"\b(?:[A-Z]{2,4}s|[A-Z]-[a-z]{3,})\b", "things", words)  # TVs, T-shirts
    words = re.sub(r"(?<=[a-z]{2})(?:\.|-(?=[a-z]{3}))", " ", words)
    found = re.findall(r"[^\s/]+", words.casefold())
    for place, word in enumerate(found):
        if word in ("squared", "cubed") and place and found[place - 1] in _UNITS:
            continue
        if _QUALIFIER.fullmatch(word) or word in ("i", "e"):
            return False
        is_known = word in _UNITS or word in _SHORT_WORDS
        is_word = word.isalpha() and re.search(r"(?=.{3}).*[aeiouy]|[^a-z]", word)
        is_inner = is_known and (len(word) > 1 or place > 0)
        if not (is_text or is_word or is_inner):
            return False
    return True


def unit_in(text: str) -> str | None:
    """Return the usual name of the first known unit or currency in the text, if there is one."""
    words = re.findall(r"[%$€£¥₹¢°]|[^\W\d]+", text.casefold().replace("per cent", "%"))
    # In "5 apples in a day", neither "in" nor "day" is the unit.
    measured = [word for word in words if word not in ("square", "sq", "cubic", "cu")][:1]
    if measured == ["in"] and len(words) > 1:
        return None
    return _UNITS.get(measured[0]) if measured else None
