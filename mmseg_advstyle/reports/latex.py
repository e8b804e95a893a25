"""Escaping arbitrary text for LaTeX, without any package."""

import unicodedata

from tabulate import LATEX_ESCAPE_RULES

# LaTeX has no command for omicron, or for the capitals that look like Latin ones.
_GREEK_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_SYMBOLS = {
    **LATEX_ESCAPE_RULES,
    **{character: f"{{{character}}}" for character in "[*"},  # `\\` would read them as arguments
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "→": r"$\to$",
    **{letter: rf"$\{name}$" for letter, name in zip(_GREEK_LETTERS, _GREEK_COMMANDS.split())},
    # These exist in the default font encoding.
    **{character: character for character in "ßæÆœŒøØłŁ°µ\N{EN DASH}\N{EM DASH}"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc")
)


def escape_latex(text: str) -> str:
    """Return one line of LaTeX that typesets ``text`` in any engine.

    pdfLaTeX prints the code point of a character that its default fonts lack, such as a Chinese
    one. XeLaTeX and LuaLaTeX receive the character.
    """
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _escape_character(character: str) -> str:
    if character in _SYMBOLS or " " <= character <= "~":
        return _SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    code_point = f"(U+{ord(character):04X})"
    if not character.isprintable():
        return code_point
    return rf"{{\ifdefined\Umathchar {character}\else{code_point}\fi}}"
