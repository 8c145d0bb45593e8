"""The report: a self-contained page, its tables as Markdown and LaTeX, and the README's summary."""

from .rendering import render_readme_summary, write_report

__all__ = ["render_readme_summary", "write_report"]
