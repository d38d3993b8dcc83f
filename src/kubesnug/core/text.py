"""Text for terminals, logs and spreadsheets, in which users' text stays text."""

# A spreadsheet runs a cell that starts like a formula, also one that it has split off at a semicolon.
# The two groups go before and after an apostrophe, in Python's patterns and in Polars'.
FORMULA_START = r"(^|;)([\s\x22]*[=+\-@])"
LONGEST_MESSAGE = 500


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "?" for letter in text)


def one_line(message: str) -> str:
    """A server's message, short enough for an error of ours."""
    return printable(" ".join(message[: 8 * LONGEST_MESSAGE].split())[:LONGEST_MESSAGE])


def counted(count: float, noun: str) -> str:
    return f"{count:,.12g} {noun}{'s' * (count != 1)}"
