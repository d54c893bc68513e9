"""Many runs of one daemon: its memory and open files stay flat, and retention bounds the disk."""

import random
import signal
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.faults.receiver import Receiver
from benchmarks.faults.rig import MIB, Rig, size_of, untimed
from benchmarks.faults.scenario import Plan, Tally, wait_for

KEEP = 3
PAYLOAD = 256 << 10  # fresh bytes of source in each run, and as many of output
IDLE_LIMIT = 150e6
RSS_DRIFT = 8 * MIB
WARM_UP = 5  # runs, over which the daemon's memory still rises by some 15 MB
# The reserve, an empty database, and the slack that it may gather between two compactions.
DISK_FIXED = 64 * MIB
DISK_FOR_EACH_RUN = 16 << 10  # verdicts are never dropped
STUDY = untimed("""
    from pathlib import Path

    return (Path(__file__).parents[1] / "payload.bin").read_bytes()[::-1]
""")


@dataclass(frozen=True)
class Sample:
    """The lowest memory and files over a run, since a delivery holds more of both for a moment."""

    rss: int
    files: int
    disk: int


def soak(folder: Path, plan: Plan, tally: Tally) -> None:
    chance, deadline = random.Random(plan.seed), time.monotonic() + 60 * plan.minutes
    with Receiver() as receiver, Rig(folder) as rig:
        settings = f'{receiver.settings()}[heartbeat]\nurl = "{receiver.url("beat")}"\n[retention]\nruns = {KEEP}\n'
        rig.write("watchd.toml", settings + '[[schedule]]\ncron = "* * * * * *"\n')
        rig.write("studies/echo.py", STUDY)
        rig.write("payload.bin", chance.randbytes(PAYLOAD))
        process = rig.daemon()
        daemon, samples, early = psutil.Process(process.pid), list[Sample](), None
        while len(samples) < plan.runs and time.monotonic() < deadline:
            samples.append(_watch_run(rig, daemon, len(samples) + 1, chance))
            if len(samples) == max(plan.runs // 10, KEEP + 1):
                early = len(rig.ended()), _lasting_bytes(rig, folder)

        rig.write("watchd.toml", settings + '[[schedule]]\ncron = "0 0 29 2 *"\n')
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: "settings reloaded" in rig.log(), "the reload")
        wait_for(lambda: not daemon.children() and not any(map(rig.status().get, ("queue", "deliveries"))), "rest")
        idle, ended = daemon.memory_info().rss, rig.ended()

        tally.figures |= {"runs": len(ended), "heartbeats": len(receiver.to("beat")), "idle RSS": _mb(idle)}
        tally.expect(len(samples) == plan.runs, f"time ran out after {len(samples)} of {plan.runs} runs")
        tally.expect(set(ended.values()) == {"finished"}, "a run did not finish")
        tally.expect(len(receiver.to("beat")) == len(ended), "runs and heartbeats differ in number")
        tally.expect(idle < IDLE_LIMIT, f"the daemon idles at {_mb(idle)}")
        _judge_daemon(samples, tally)
        _judge_disk(rig, samples, len(ended), tally)
        if early and len(ended) > early[0]:
            growth = (_lasting_bytes(rig, folder) - early[1]) / (len(ended) - early[0])
            tally.figures["lasting growth for each run"] = f"{growth / 1000:.1f} kB"
        process.terminate()
        tally.expect(process.wait(60) == 0, "the daemon did not stop cleanly")
        tally.expect("Traceback" not in rig.log(), "the log holds a traceback")


def _watch_run(rig: Rig, daemon: psutil.Process, number: int, chance: random.Random) -> Sample:
    looks = []

    def logged(text: str) -> bool:
        looks.append((daemon.memory_info().rss, daemon.num_fds()))
        return rig.log().count(text) >= number

    # Once a run has started its source is frozen, so this edit is the next run's.
    wait_for(lambda: logged(" started on "), f"run {number} to start", poll=0.1)
    rig.write("payload.bin", chance.randbytes(PAYLOAD))
    wait_for(lambda: logged(" finished\n"), f"run {number} to finish", poll=0.1)
    return Sample(min(rss for rss, _ in looks), min(files for _, files in looks), size_of(rig.state))


def _judge_daemon(samples: list[Sample], tally: Tally) -> None:
    """The second tenth of the runs against the last: the first warms the allocator up, if it is long enough."""
    tenth = max(len(samples) // 10, 2)
    early, late = samples[tenth : 2 * tenth] or samples, samples[-tenth:]
    rss = [statistics.median_low(sample.rss for sample in part) for part in (early, late)]
    files = [statistics.median_low(sample.files for sample in part) for part in (early, late)]
    tally.figures["RSS, early and late"] = f"{_mb(rss[0])}, {_mb(rss[1])}"
    tally.figures["open files, early and late"] = f"{files[0]}, {files[1]}"
    if tenth >= WARM_UP:
        tally.expect(rss[1] - rss[0] < RSS_DRIFT, f"the daemon grew by {_mb(rss[1] - rss[0])}")
    tally.expect(files[1] <= files[0] + 1, f"the daemon's open files grew from {files[0]} to {files[1]}")


def _judge_disk(rig: Rig, samples: list[Sample], runs: int, tally: Tally) -> None:
    half = len(samples) // 2
    peaks = [max((sample.disk for sample in part), default=0) for part in (samples[:half], samples[half:])]
    ((blobs, verdicts, sources),) = rig.rows(
        "SELECT (SELECT sum(octet_length(data)) FROM blobs), (SELECT count(*) FROM results), "
        "(SELECT count(DISTINCT id) FROM builds)"
    )
    tally.figures |= {
        "distinct sources": sources,
        "source and outputs made": _mb(2 * PAYLOAD * sources),
        "source and outputs kept": _mb(blobs),
        "peak disk, first and second half": f"{_mb(peaks[0])}, {_mb(peaks[1])}",
    }
    tally.expect(sources > 0.8 * len(samples), "too few runs saw a new source for retention to be put to work")
    tally.expect(verdicts == runs, f"{verdicts} verdicts are left of {runs}")
    tally.expect(blobs < 2 * PAYLOAD * (KEEP + 2), f"the database keeps {_mb(blobs)} for {KEEP} runs and a golden")
    tally.expect(max(peaks) < DISK_FIXED + runs * DISK_FOR_EACH_RUN, f"the disk use reached {_mb(max(peaks))}")
    for name in ("logs", "site/runs"):
        tally.expect(len(list((rig.state / name).iterdir())) <= KEEP, f"{name} holds more than {KEEP} runs")


def _lasting_bytes(rig: Rig, folder: Path) -> int:
    """A backup is compact, so it shows what the database holds apart from where it stands between compactions."""
    backup = folder / "backup.duckdb"
    backup.unlink(missing_ok=True)
    rig.watchd("backup", str(backup))
    return backup.stat().st_size + size_of(rig.state / "site")


def _mb(size: float) -> str:
    return f"{size / 1e6:.1f} MB"
