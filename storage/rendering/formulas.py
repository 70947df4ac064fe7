"""Math as MathML, by math-core."""

import re
from html import escape

from math_core import LatexError, LatexToMathML

_MAX_COMMANDS = 2000
"""The most commands and groups in a formula. Deeper nesting overflows the converter's stack."""
_MATHJAX_IMPORT = re.compile(r"\\require\{\w++\}")
_ERROR_POSITION = re.compile(r"\A\d++: ")
_STYLE = re.compile(r'(<[a-z]++[^<>]*?) style="')


class FormulaWriter:
    """Writes the formulas of one request, which share macros and equation numbers."""

    def __init__(self) -> None:
        self._converter = LatexToMathML(
            allow_unreliable_rendering=True, fancy_error=False, global_group=True
        )

    def write(self, latex: str, *, is_display: bool) -> str:
        """Write a formula. One that cannot be converted is shown as its source, with the error."""
        if latex.count("\\") + latex.count("{") > _MAX_COMMANDS:
            reason = f"It has more than {_MAX_COMMANDS:,} commands and groups."
            return _write_error(latex, reason, is_display=is_display)
        source = _MATHJAX_IMPORT.sub("", latex)
        if is_display and "\\\\" in source and "\\begin" not in source:
            source = f"\\begin{{aligned}}{source}\\end{{aligned}}"
        try:
            mathml = self._converter.convert_with_global_state(source, displaystyle=is_display)
        except LatexError as error:
            return _write_error(latex, _ERROR_POSITION.sub("", str(error)), is_display=is_display)
        # A strict Content Security Policy forbids the attribute `style`.
        mathml = _STYLE.sub(r'\1 data-style="', mathml)
        return f'<span class="md-math">{mathml}</span>' if is_display else mathml


def _write_error(latex: str, reason: str, *, is_display: bool) -> str:
    shown = latex.strip() if is_display else f"${latex}$"
    return (
        f'<span class="md-error{" md-math" * is_display}"><code>{escape(shown)}</code> '
        f"<small>{escape(reason)}</small></span>"
    )
