"""Tables of plain text, and their Markdown and LaTeX. Each format escapes every cell."""

import re
from statistics import mean, stdev
from typing import NamedTuple

from socialrec.metrics.significance import Interval

LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after \\ they would be read as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "\n": " ", "\r": " "}
)
LATEX_TEMPLATE = r"""\begin{table}\centering\caption{%s}
\begin{adjustbox}{max width=\linewidth}\begin{tabular}{%s}
%s
\end{tabular}\end{adjustbox}\end{table}
"""
MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&!~$#]")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    is_collapsed: bool = False
    """If so, the study's page shows it on request, and the Markdown and LaTeX exports omit it."""

    def to_markdown(self) -> str:
        cells = ([escape_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        header, *rows = (f"| {' | '.join(row)} |" for row in cells)
        return "\n".join([header, "|" + "---|" * len(self.header), *rows]) + "\n"

    def to_latex(self) -> str:
        cells = (
            [cell.translate(LATEX_ESCAPES) for cell in row] for row in (self.header, *self.rows)
        )
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        body = "\n".join([r"\toprule", header, r"\midrule", *rows, r"\bottomrule"])
        return LATEX_TEMPLATE % (self.title.translate(LATEX_ESCAPES), "l" * len(self.header), body)


def escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", " ".join(text.split()))


def format_mean_and_deviation(values: list[float]) -> str:
    """Format the mean over seeds, and the standard deviation if there are several."""
    return f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")


def format_interval(interval: Interval) -> str:
    return f"{interval.value:+.4f} ({interval.low:+.4f}, {interval.high:+.4f})"


def format_difference(interval: Interval | None) -> str:
    """Format a difference between two errors, with the verdict on the first."""
    return (
        f"{format_interval(interval)} {('tie', 'worse', 'better')[interval.sign]}"
        if interval
        else ""
    )
