"""Interleaved timing and Markdown tables, shared by the benchmarks."""

import argparse
import os
import platform
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch

NOT_MEASURED = "not measured"


def compare(
    calls: Mapping[str, Callable[[], object] | None],
    device: torch.device | str = "cpu",
    *,
    seconds: float = 1.0,
    min_rounds: int = 3,
) -> dict[str, float | None]:
    """Returns the median seconds of each call, or None for a call that is None.

    After one round to warm up, the calls take turns, so that a drift in the machine's speed
    reaches all of them alike. They do so for ``seconds`` and for at least ``min_rounds``.
    """

    def clock(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        if torch.device(device).type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    present = {name: call for name, call in calls.items() if call is not None}
    for call in present.values():
        clock(call)
    rounds: list[dict[str, float]] = []
    deadline = time.perf_counter() + seconds
    while present and (len(rounds) < min_rounds or time.perf_counter() < deadline):
        rounds.append({name: clock(call) for name, call in present.items()})
    return {
        name: statistics.median(times[name] for times in rounds) if name in present else None
        for name in calls
    }


def time_each(detectors: Mapping, pictures: Sequence, seconds: float = 1.0) -> dict:
    """Returns each one's seconds for a picture."""

    def run(detect: Callable) -> None:
        for picture in pictures:
            detect(picture)

    calls = {key: partial(run, detect) for key, detect in detectors.items()}
    return {key: total / len(pictures) for key, total in compare(calls, seconds=seconds).items()}


def milliseconds(seconds: float | None) -> str:
    """Formats a time with three significant digits, or more if it has more before the point."""
    if seconds is None:
        return NOT_MEASURED
    value = seconds * 1e3
    return f"{value:,.0f} ms" if value >= 100 else f"{value:#.3g} ms"


def speedup(peer: float | None, ours: float | None, decimals: int = 1) -> str:
    """Formats how many times as fast ``ours`` is as ``peer``."""
    return NOT_MEASURED if peer is None or ours is None else f"{peer / ours:,.{decimals}f}x"


def versus(peer: float | None, ours: float | None, decimals: int = 1) -> list[str]:
    """Returns the table cells for a peer's time, ours, and the speed-up."""
    return [milliseconds(peer), milliseconds(ours), speedup(peer, ours, decimals)]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table under a heading, each row as soon as ``rows`` yields it."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def despite_errors(rows: Callable[..., Iterable], cases: Iterable, *args: object) -> Iterator:
    """Yields ``rows(case, *args)`` for each case, and exits only at the end if some have failed."""
    failed = []
    for case in cases:
        try:
            yield from rows(case, *args)
        except Exception:
            traceback.print_exc()
            failed.append(case)
    if failed:
        raise SystemExit(f"These could not be measured: {failed}")


def hardware(device: torch.device | str = "cpu") -> str:
    """Describes what a figure was measured on."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    parts = [
        f"{next(names, platform.machine())} ({torch.backends.cpu.get_cpu_capability()})",
        f"{torch.get_num_threads()} of {os.cpu_count()} threads",
        f"torch {torch.__version__}",
    ]
    if torch.device(device).type == "cuda":
        parts.insert(0, torch.cuda.get_device_name(device))
    return ", ".join(parts)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser of ``--device`` and ``--threads``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", type=torch.device, help="cpu or cuda")
    parser.add_argument("--threads", type=int, help="CPU threads, for the peers too")
    return parser


def start_with(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Reads the arguments, applies those of :func:`make_parser`, and prints the hardware."""
    args = parser.parse_args()
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch finds none")
    if args.threads:
        torch.set_num_threads(args.threads)
    print(f"\nMeasured on {hardware(args.device)}.")
    return args


def start(description: str | None) -> torch.device:
    """Starts a benchmark that has no arguments of its own, and returns the device."""
    return start_with(make_parser(description)).device
