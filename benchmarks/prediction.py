"""Time ``matrixnets predict`` from a cold start, and on a video beside the model alone.

Run ``python -m benchmarks.prediction CHECKPOINT IMAGE VIDEO``.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from mmdet_matrixnets import Detector
from mmdet_matrixnets.inference.video import read_frames

_ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(*words: object) -> float:
    words = (Path(sys.executable).with_name("matrixnets"), *words)
    return seconds(lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "image", "video"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        for words in (("train", "--help"), ("predict", args.checkpoint, args.image, "--out", out)):
            print(f"{words[0]} {words[1]}: {median(command(*words) for _ in range(5)):.2f} s")
        detector, frames = Detector(args.checkpoint), [f for _, f in read_frames(args.video)]
        detector(frames[0])
        for _ in range(_ROUNDS):
            alone = seconds(lambda: [detector(frame) for frame in frames])
            whole = seconds(lambda: detector.predict(args.video, out))
            print(
                f"Model alone: {len(frames) / alone:.1f} frames/s. With the annotated video: "
                f"{len(frames) / whole:.1f} frames/s, {alone / whole:.0%} of that."
            )


if __name__ == "__main__":
    main()
