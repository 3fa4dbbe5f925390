"""Compare configs, ours and MMDetection's, in a table and a plot of speed against accuracy.

With --data, each is trained under one recipe. Without, each is timed as it stands.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

import torch
from matplotlib.figure import Figure
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate

from benchmarks.comparison import costs, workloads
from benchmarks.comparison.recipe import with_recipe
from benchmarks.comparison.training import train
from benchmarks.timing import compare, hardware
from mmdet_matrixnets.checkpoints.reading import read_checkpoint
from mmdet_matrixnets.compat.allocator import reuse_freed_memory
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.evaluation.coco_scores import RATIO_BINS

FIGURES = {"AP": "bbox_mAP", "AP50": "bbox_mAP_50"} | {
    name: f"bbox_mAP_{name}" for name in RATIO_BINS
}
FIGURES["Mask AP"] = "segm_mAP"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="as for matrixnets train")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/compare"), metavar="DIR")
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--long-side", type=int, default=512, help="larger images are shrunk to it")
    parser.add_argument(
        "--width", type=float, default=0.25, help="a factor on neck and head channels"
    )
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        default=(800, 1333),
        metavar=("H", "W"),
        help="the input without --data",
    )
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()
    if len({Path(name).stem for name in args.configs}) < len(args.configs):
        parser.error("the configs need different file names")
    return args


class Entry:
    """One row: a model with weights, batches to time it on, and each seed's figures."""

    def __init__(self, name: str, args: argparse.Namespace, device: torch.device) -> None:
        self.name, self.cfg = Path(name).stem, load_config(name)
        self.runs: list[dict] = []
        self.steps = 0
        if not args.data:
            self.model = workloads.fitted(self.cfg, device)
            self.train_batch = self.test_batch = workloads.scene_batch(*args.size)
            return
        recipe = with_recipe(self.cfg, args.long_side, args.width)
        for seed in args.seeds:
            work_dir = args.out / self.name / f"seed{seed}"
            self.runs.append(train(recipe, args.data, args.epochs, seed, work_dir, args.amp))
        self.cfg, checkpoint = (
            Config.fromfile(work_dir / "config.py"),
            read_checkpoint(work_dir / "best.pth"),
        )
        self.steps = checkpoint["meta"]["iter"]
        self.model = workloads.build(self.cfg, device).to(memory_format=torch.channels_last)
        self.model.load_state_dict(checkpoint["state_dict"])
        self.train_batch, self.test_batch = map(
            _first_batch, (self.cfg.train_dataloader, self.cfg.val_dataloader)
        )

    def scores(self, key: str) -> list[float]:
        values = [run.get(f"coco/{key}", -1) for run in self.runs]
        return [100 * value for value in values if value >= 0]


def _first_batch(loader: Config) -> dict:
    dataset = DATASETS.build(loader.dataset)
    return pseudo_collate([dataset[i % len(dataset)] for i in range(loader.batch_size)])


def measure(entries: list[Entry], device: torch.device, amp: bool) -> list[dict]:
    """Time all entries in turns, and count what else they cost."""
    tuned = {e.name: workloads.tuned(e.model) for e in entries}
    infer = {e.name: workloads.inference(tuned[e.name], e.test_batch, amp) for e in entries}
    step = {e.name: workloads.training(e.model, e.cfg, e.train_batch, amp) for e in entries}
    latency, step_time = (
        compare(calls, device, seconds=2 * len(entries)) for calls in (infer, step)
    )
    return [
        {
            # The recipe gives every model a ResNet-18, whatever its config's name says.
            "name": re.sub(r"_r\d+(-caffe)?", "_r18", e.name) if e.runs else e.name,
            "is_ours": hasattr(e.model, "layout"),
            "scores": {title: e.scores(key) for title, key in FIGURES.items()},
            "latency": latency[e.name],
            "stages": costs.stage_shares(tuned[e.name], infer[e.name]),
            "step": step_time[e.name],
            "steps": e.steps,
            "memory": costs.peak_memory(e.model, step[e.name]),
            "operations": costs.operations(tuned[e.name], e.test_batch),
            "parameters": sum(parameter.numel() for parameter in e.model.parameters()),
        }
        for e in entries
    ]


def table(rows: list[dict]) -> str:
    """Format means over the seeds, with half the range of AP beside it."""
    titles = [title for title in FIGURES if any(row["scores"][title] for row in rows)]
    header = ["Config", *titles, "Latency, ms (backbone + neck + head)", "Step, s"]
    header += ["Training, min"] * bool(titles) + ["Memory, MiB", "GFLOPs", "Parameters, M"]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        cells = [f"`{row['name']}`"]
        for title in titles:
            values = row["scores"][title]
            has_spread = len(values) > 1 and title in ("AP", "3.5+", "Mask AP")
            spread = f" ± {(max(values) - min(values)) / 2:.1f}" if has_spread else ""
            cells.append(f"{statistics.mean(values):.1f}{spread}" if values else "")
        stages = " + ".join(f"{1e3 * row['latency'] * share:,.0f}" for share in row["stages"])
        cells += [f"{1e3 * row['latency']:,.0f} ({stages})", f"{row['step']:.2f}"]
        cells += [f"{row['step'] * row['steps'] / 60:.1f}"] * bool(titles)
        cells += [f"{row['memory'] / 2**20:,.0f}", f"{row['operations'] / 1e9:,.1f}"]
        lines.append([*cells, f"{row['parameters'] / 1e6:.1f}"])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def plot(rows: list[dict], path: Path) -> None:
    """Draw AP, or without it the arithmetic, against latency and against training time."""
    figure = Figure((10, 4.2), layout="constrained")
    is_trained = bool(rows[0]["steps"])
    left, right = figure.subplots(1, 2, sharey=True)
    for index, row in enumerate(rows):
        values = row["scores"]["AP"] or [row["operations"] / 1e9]
        mean, training = statistics.mean(values), row["step"] * (row["steps"] / 60 or 1)
        style = {"fmt": "o" if row["is_ours"] else "s", "color": f"C{index}", "capsize": 3, "ms": 8}
        bars = [[mean - min(values)], [max(values) - mean]]
        left.errorbar(
            1e3 * row["latency"], mean, bars, label=row["name"][:34].replace("$", r"\$"), **style
        )
        right.errorbar(training, mean, bars, **style)
    left.set(xlabel="Latency, ms", ylabel="Box AP" if is_trained else "GFLOPs")
    right.set(xlabel="Training, minutes" if is_trained else "Training step, s")
    for axes in (left, right):
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    args = parse_arguments()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    reuse_freed_memory()
    try:
        entries = [Entry(name, args, device) for name in args.configs]
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    rows = measure(entries, device, args.amp and has_fast_amp(device))
    text = f"Measured on {hardware(device)}.\n\n{table(rows)}"
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(rows, indent=2))
    (args.out / "results.md").write_text(text, "utf-8")
    plot(rows, args.out / "results.png")
    print(f"\n{text}\nThe table and the plot are in {args.out}")


if __name__ == "__main__":
    main()
