"""What the report and the trace cost on top of the run: python benchmarks/reports.py [SCENARIO]"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import of_command
from yardstick import yardstick

REPEATS = 3
MOST_YARDSTICKS = {"--html": 4, "--trace": 8}
MOST_REPORT_BYTES = 10e6


def main(scenario: str = "deepseek-v3") -> bool:
    with TemporaryDirectory() as folder:
        files = {"--html": Path(folder, "report.html"), "--trace": Path(folder, "trace.json")}
        commands = [[scenario], *([scenario, option, str(file)] for option, file in files.items())]
        rounds = [
            [yardstick(), *(of_command("run", *each).seconds for each in commands)] for _ in range(REPEATS)
        ]
        sizes = {option: file.stat().st_size for option, file in files.items()}
    unit, plain, *others = map(min, zip(*rounds, strict=True))
    extra = {option: (seconds - plain) / unit for option, seconds in zip(files, others, strict=True)}
    print(f"{scenario}: the run takes {plain / unit:.1f} yardsticks of {unit:.2f} s")
    for option, most in MOST_YARDSTICKS.items():
        print(f"{option:<8}{extra[option]:5.1f} more (at most {most}), {sizes[option] / 1e6:.1f} MB")
    return sizes["--html"] < MOST_REPORT_BYTES and all(extra[key] <= MOST_YARDSTICKS[key] for key in extra)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
