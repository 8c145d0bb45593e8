"""Rendering the sections as HTML, Markdown and LaTeX."""

import base64
from pathlib import Path

import jinja2

from socialrec.core.files import write_text
from socialrec.metrics.tables import escape_markdown

from ..results import DatasetResults
from . import breakdowns, experiments, leaderboard, verdicts
from .section import Section

SECTION_BUILDERS = (
    verdicts.build_claims_section,
    leaderboard.build_leaderboard_section,
    breakdowns.build_training_time_section,
    experiments.build_ablations_section,
    experiments.build_sweeps_section,
    experiments.build_control_section,
    breakdowns.build_slices_section,
    breakdowns.build_distributions_section,
    breakdowns.build_datasets_section,
)


def write_report(study: list[DatasetResults], output_directory: Path) -> None:
    sections = [build_section(study) for build_section in SECTION_BUILDERS]
    sections = [section for section in sections if section.tables or section.plots]
    files = {
        "index.html": _render_html(sections, study),
        "tables.md": _render_markdown(sections),
        "tables.tex": _render_latex(sections),
    }
    if plot := leaderboard.build_headline(study)[1]:
        files["headline.svg"] = plot.svg
    for name, text in files.items():
        write_text(output_directory / name, text)


def render_readme_summary(study: list[DatasetResults]) -> str:
    table, _ = leaderboard.build_headline(study)
    return f"{table.to_markdown()}\n{verdicts.summarize_verdicts(study)}\n"


def _render_html(sections: list[Section], study: list[DatasetResults]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    runs = (run for results in study for group in results.groups.values() for run in group.runs)
    inputs = sorted({run["inputs"] for run in runs})
    return environment.from_string(template).render(sections=sections, inputs=inputs) + "\n"


def _render_markdown(sections: list[Section]) -> str:
    parts = ["# The study's tables\n"]
    for section in sections:
        if tables := [table for table in section.tables if not table.is_collapsed]:
            parts += [f"## {section.title}\n", f"{section.text}\n"]
            parts += [
                f"### {escape_markdown(table.title)}\n\n{table.to_markdown()}" for table in tables
            ]
    return "\n".join(parts)


def _render_latex(sections: list[Section]) -> str:
    tables = (
        table._replace(title=f"{section.title} -- {table.title}").to_latex()
        for section in sections
        for table in section.tables
        if not table.is_collapsed
    )
    return "\n".join([r"% Needs \usepackage{adjustbox,booktabs}", *tables])
