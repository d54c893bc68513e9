"""How long `watchd import` takes over a large history, and how quickly it refuses what is past its limits.

python -m benchmarks.importing
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.usage import parser_for

SERIES, DAYS = 250, 400


def histories() -> dict[str, str]:
    rng, start = random.Random(1), datetime(2025, 1, 1, tzinfo=UTC)
    # Every row has a time of its own, so that none is parsed once for many.
    rows = [
        (f"kernel-{series}", start + timedelta(days=day, seconds=series), rng.lognormvariate(0, 0.02))
        for series in range(SERIES)
        for day in range(DAYS)
    ]
    plain = (f"{name},{when.isoformat()},{value},ms" for name, when, value in rows)
    local = (f"{name};{when:%d.%m.%Y %H:%M:%S};{str(value).replace('.', ',')};ms" for name, when, value in rows)
    lines = (
        json.dumps({"name": name, "time": when.isoformat(), "value": value, "unit": "ms"}) for name, when, value in rows
    )
    return {
        "CSV": "\n".join(("name,time,value,unit", *plain)),
        "CSV with semicolons and decimal commas": "\n".join(("name;time;value;unit", *local)),
        "JSON Lines": "\n".join(lines),
    }


def watchd(project: Path, *arguments: str, status: int = 0) -> tuple[float, str]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "watchd", *arguments, "--project", str(project)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status:
        raise SystemExit(f"status {done.returncode}: {done.stderr}")
    return time.perf_counter() - started, done.stdout or done.stderr


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        file = folder / "history"
        print(f"| {SERIES * DAYS:,} rows in {SERIES} series | reading alone | import | added | again | added |")
        print("|---|---|---|---|---|---|")
        for name, text in histories().items():
            file.write_text(text)
            cells = [name, f"{watchd(folder / name, 'import', str(file), '--dry-run')[0]:.1f} s"]
            for _ in range(2):
                seconds, report = watchd(folder / name, "import", str(file), "--json")
                cells += [f"{seconds:.1f} s", f"{json.loads(report)['added']:,}"]
            print(f"| {' | '.join(cells)} |", flush=True)
        print("\n| file | refused in | because |\n|---|---|---|")
        for name, content in {
            "gzip of 10 GiB": gzip.compress(b" " * (10 << 20)) * 1024,
            "a million open brackets": b"[" * 1_000_000,
            "CSV of 5 million rows": b"name,time,value,unit\n" + b"a,2026-05-01,1,s\n" * 5_000_000,
            "JSON Lines of 2 million rows": b'{"name":"a","time":"2026-05-01","value":1,"unit":"s"}\n' * 2_000_000,
        }.items():
            file.write_bytes(content)
            seconds, message = watchd(folder / "refused", "import", str(file), status=2)
            print(f"| {name} | {seconds:.1f} s | {message.rpartition(': ')[2].strip()} |")


if __name__ == "__main__":
    parser_for(__doc__).parse_args()
    main()
