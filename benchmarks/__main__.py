"""Print the table of speedups: `python -m benchmarks [PART]...`. Run nothing else meanwhile."""

import argparse
import pkgutil

from benchmarks.measure import TABLE_HEADER

PARTS = {
    "steps": "training:compare_steps",
    "other-steps": "training:compare_other_steps",
    "convergence": "training:compare_convergence",
    "attention": "attention:compare_attention",
    "graphs": "graphs:compare_graphs",
    "interfaces": "interfaces:compare_interfaces",
    "lists": "lists:compare_lists",
    "factors": "models:compare_factor_models",
    "networks": "models:compare_networks",
    "workers": "workers:compare_workers",
    "tables": "workers:compare_table_sizes",
    "concurrency": "concurrency:compare_concurrent_runs",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    print(TABLE_HEADER)
    for part in parts:
        for comparison in pkgutil.resolve_name(f"benchmarks.{PARTS[part]}")():
            print(comparison, flush=True)
