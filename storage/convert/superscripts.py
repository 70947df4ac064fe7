"""Superscripts and subscripts, for which Markdown has no syntax."""

_PLAIN = "0123456789+-\N{MINUS SIGN}\N{EN DASH}=()"
_CHARACTERS = {
    "sup": str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾"),
    "sub": str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎"),
}
_CODE_OPERATORS = {"sup": "^", "sub": "_"}
_SYMBOLS = "®™℠©°†‡"


def write_script(tag: str, text: str, *, is_code: bool = False) -> str:
    """Write the content of a `sup` or `sub` tag in Markdown.

    Numbers become Unicode's own characters, which also survive in titles, snippets and code.
    """
    if not (script := text.strip()):
        return text
    if not script.strip(_PLAIN + _SYMBOLS):
        written = script.translate(_CHARACTERS[tag])
    elif is_code:
        written = _CODE_OPERATORS[tag] + (script if len(script) == 1 else f"({script})")
    else:
        written = f"<{tag}>{script}</{tag}>"
    return text.replace(script, written, 1)
