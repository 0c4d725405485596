"""Converts YAML scalars to values as kubectl does. kubectl follows neither YAML 1.1 nor 1.2 exactly."""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_SPELLINGS: tuple[tuple[Scalar, str], ...] = (
    (True, "y Y yes Yes YES true True TRUE on On ON"),
    (False, "n N no No NO false False FALSE off Off OFF"),
    (None, "~ null Null NULL"),
    (math.nan, ".nan .NaN .NAN"),
    (math.inf, ".inf .Inf .INF +.inf +.Inf +.INF"),
    (-math.inf, "-.inf -.Inf -.INF"),
)
_WORDS = {"": None} | {word: value for value, words in _SPELLINGS for word in words.split()}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_SIGNED_BINARY = re.compile(r"0b([-+][01]{1,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_INT64 = range(-(2**63), 2**63)
_CORE = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    _CORE + "null": (type(None),),
    _CORE + "bool": (bool,),
    _CORE + "int": (int,),
    _CORE + "float": (int, float),
}


def resolve(text: str) -> Scalar:
    """Return the value of an unquoted scalar: a boolean, None, a number, or the text itself."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _float_or_text(text, text) if _FRACTION.fullmatch(text) else text
    if text[0] not in "0123456789+-":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if number in _INT64 or (0 <= number < 2**64 and digits[0] != "+"):
            return number
    if match := _SIGNED_BINARY.fullmatch(digits):
        return int(match[1], 2)
    return _float_or_text(digits, text) if _FLOAT.fullmatch(digits) else text


def resolve_tagged(tag: str, text: str) -> Scalar:
    """Return the value of a YAML scalar that has a tag, such as `!!int`.

    Raise ValueError if `text` is not valid for `tag`.
    """
    if tag == _CORE + "binary":
        try:
            return base64.b64decode(re.sub("[\r\n]", "", text), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError(
                "this !!binary value is not valid base64; encode it again, or remove the tag"
            ) from None
    if tag not in _TAG_TYPES:
        return text
    value = resolve(text)
    if type(value) not in _TAG_TYPES[tag]:
        raise ValueError(f"this value does not match its tag !!{tag.removeprefix(_CORE)}; remove the tag")
    return value


def as_value(scalar: Scalar) -> Scalar:
    """Return the value that kubectl would send to the API server for a YAML scalar.

    kubectl converts YAML to JSON, which changes some numbers. For example, 1.0 becomes 1.
    """
    if isinstance(scalar, float):
        if not math.isfinite(scalar):
            raise ValueError(
                "Kubernetes does not accept infinity or NaN as a number; put the value in quotes"
            )
        # Go writes the shortest digits that identify a float, so 1.0 comes back as the integer 1.
        whole = int(Decimal(repr(scalar)))
        return whole if scalar.is_integer() and whole in _INT64 else scalar
    return float(scalar) if isinstance(scalar, int) and scalar not in _INT64 else scalar


def as_key(scalar: Scalar) -> str:
    """Convert a scalar that is used as a YAML mapping key to a string, as kubectl does."""
    if scalar is None:
        raise ValueError("a key cannot be empty or null; put it in quotes")
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar)


def _float_or_text(digits: str, text: str) -> Scalar:
    number = float(digits)
    return number if math.isfinite(number) else text  # 12e4567 stays text: it may be a commit id.


def _float_key(number: float) -> str:
    """Convert a float that is used as a YAML mapping key to a string, as kubectl does.

    kubectl uses Go's `%g` format, with the fewest digits that represent the value as a 32-bit float.
    """
    if math.isnan(number):
        return ".nan"
    single = _to_float32(number)
    if math.isinf(single):
        return ".inf" if single > 0 else "-.inf"
    candidates = (f"{single:.{digits}e}" for digits in range(9))
    shortest = next(text for text in candidates if _to_float32(float(text)) == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _to_float32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
