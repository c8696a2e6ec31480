"""Runs the sections named, or all of them, and prints a Markdown table for each."""

import argparse
import os
import time

from figures import TABLE_HEADER
from sections import SECTIONS


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join(SECTIONS)}")
    parser.add_argument("--runs", type=int, default=5, help="runs for each median; quick calls get more (default: 5)")
    arguments = parser.parse_args()
    if unknown_sections := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown_sections[0]!r}. The sections are: {', '.join(SECTIONS)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")

    start_time = time.monotonic()
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.2f} before the run.")
    verdicts: list[bool] = []
    for name in arguments.sections or SECTIONS:
        print(f"\n### {name}\n\n{TABLE_HEADER}", flush=True)
        for figure in SECTIONS[name](arguments.runs):
            print(figure, flush=True)
            if figure.is_target_met is not None:
                verdicts.append(figure.is_target_met)

    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met, in {time.monotonic() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
