"""The section on the papers' claims."""

from collections import Counter
from itertools import groupby

from socialrec.metrics.tables import Table, format_interval

from ..claims import INCONCLUSIVE, REFUTED, SUPPORTED, ClaimResult, evaluate_claim, read_claims
from ..results import DatasetResults
from .section import Section


def build_claims_section(study: list[DatasetResults]) -> Section:
    tables = []
    for source, claim_results in _evaluate_claims_by_source(study).items():
        header = ["Claim", "Verdict", "For", "Open", "Against", "Judged on (fewest seeds)"]
        tables.append(
            Table(f"Claims of {source}", header, list(map(_format_summary_row, claim_results)))
        )
        header = ["Claim", "Data set", "First", "Second", "Error", "First minus second", "Verdict"]
        rows = [
            row for claim_result in claim_results for row in _format_comparison_rows(claim_result)
        ]
        tables.append(
            Table(f"Every comparison behind those of {source}", header, rows, is_collapsed=True)
        )
    text = (
        "A claim is a set of comparisons on warm test rows, whose intervals hold together. It "
        "held if all of them clearly agree with it, and did not hold if any clearly goes against "
        "it. A verdict on one seed is tentative: another training could overturn it. Verdicts are "
        "about this project's implementations and presets, since we found no code for either paper."
    )
    return Section("Claims", text, tables)


def summarize_verdicts(study: list[DatasetResults]) -> str:
    """Return the counts of each paper's verdicts, as a list for the README."""
    sentences = []
    for source, claim_results in _evaluate_claims_by_source(study).items():
        counts = Counter(claim_result.verdict for claim_result in claim_results)
        supported, refuted, inconclusive = (
            f"{counts[verdict]} {verdict}" for verdict in (SUPPORTED, REFUTED, INCONCLUSIVE)
        )
        tentative_count = sum(claim_result.depends_on_one_seed for claim_result in claim_results)
        if source != "socialrec":
            sentences.append(
                f"- Of {source}'s {len(claim_results)} claims, "
                f"{supported}, {refuted} and {inconclusive}. "
                f"Verdicts that rest on one seed, and so are tentative: {tentative_count}."
            )
    return "\n".join(sentences)


def _evaluate_claims_by_source(study: list[DatasetResults]) -> dict[str, list[ClaimResult]]:
    groups = groupby(read_claims(), lambda claim: claim.source)
    return {source: [evaluate_claim(claim, study) for claim in claims] for source, claims in groups}


def _format_summary_row(claim_result: ClaimResult) -> list[str]:
    counts = Counter(result.verdict for result in claim_result.comparison_results)
    by_dataset = groupby(
        (result.comparison for result in claim_result.comparison_results),
        lambda comparison: comparison.dataset_title,
    )
    seed_counts = (
        f"{title} ({min(comparison.seed_count for comparison in comparisons)})"
        for title, comparisons in by_dataset
    )
    numbers = (str(counts[verdict]) for verdict in (SUPPORTED, INCONCLUSIVE, REFUTED))
    verdict = claim_result.verdict + (" (one seed)" if claim_result.depends_on_one_seed else "")
    return [claim_result.claim.statement, verdict, *numbers, ", ".join(seed_counts) or "no results"]


def _format_comparison_rows(claim_result: ClaimResult) -> list[list[str]]:
    return [
        [
            claim_result.claim.statement,
            comparison.dataset_title,
            comparison.first,
            comparison.second,
            comparison.metric.upper(),
            format_interval(interval),
            verdict,
        ]
        for comparison, interval, verdict in claim_result.comparison_results
    ]
