"""Evaluate a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..engine.hooks.history import figures_of
from ..files import is_onnx
from ..inference.runtimes import check_runtime
from ..recipes.options import EvaluationOptions, detect_launcher
from ..recipes.plan import Plan, open_runner
from ..recipes.testing import plan_evaluation, plan_graph_evaluation


def evaluate(
    checkpoint: str | Path,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    config: str | Path | None = None,
    work_dir: str | Path | None = None,
    metrics: str | Sequence[str] | None = None,
    scale: float | None = None,
    amp: bool = False,
    tta: bool = False,
    format_only: bool = False,
    show_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str | None = None,
    runtime: str | None = None,
) -> dict[str, float]:
    """Score a checkpoint and write its report, as ``matrixnets test`` does; return the figures.

    Args:
        checkpoint: A file or a URL, or an exported ``.onnx`` file, which needs ``data``.
        data: A folder of images and labels. By default, the data that the run validated on.
        split: "train", "val" or "test" of ``data``, or "all" of a folder that has no splits.
        config: By default, the one inside the checkpoint.
        work_dir: Where to write. If it holds a training run, a folder ``test`` in it is used.
        metrics: "bbox", "segm" or both.
        scale: Resize every image by this factor, in place of the model's rule.
        amp: Use mixed precision.
        tta: Merge mirrored and rescaled views of each image.
        format_only: Write ``results.bbox.json``, and score nothing.
        show_dir: Draw each image's truth and detections there.
        cfg_options: Settings that override all else.
        launcher: What started the processes: "none", "pytorch", "slurm" or "mpi".
        runtime: What runs an exported file: "onnxruntime" by default, or "openvino".

    Raises:
        InputError: If a file or an option cannot be used. The message names the remedy.
    """
    options = EvaluationOptions(
        checkpoint=checkpoint,
        data=data,
        split=split,
        config=config,
        work_dir=work_dir,
        metrics=metrics,
        scale=scale,
        amp=amp,
        tta=tta,
        format_only=format_only,
        show_dir=show_dir,
        cfg_options=cfg_options or {},
        launcher=launcher or detect_launcher(),
    )
    check_runtime(runtime, checkpoint)
    plan, meta = _plan_graph(options, runtime) if is_onnx(checkpoint) else (None, None)
    plan = plan or plan_evaluation(options)
    if plan.summary and options.rank == 0:
        print("\n".join(plan.summary), flush=True)
    with open_runner(plan) as runner:
        if meta:
            runner.call_hook("after_load_checkpoint", checkpoint={"meta": meta})
        return figures_of(runner.test())


def _plan_graph(options: EvaluationOptions, runtime: str | None) -> tuple[Plan, dict]:
    """Return the test of an exported file, and what a checkpoint would tell the hooks."""
    from ..inference.exported import Description, read_export
    from ..inference.exported_detector import ExportedDetector

    graph = Description(read_export(options.checkpoint))
    model = {
        "type": ExportedDetector.__name__,
        "path": str(options.checkpoint),
        "runtime": runtime,
        "amp": options.amp,
        "scale": options.scale,
        "mask_head": graph.has_masks,
    }
    meta = {} if graph.score_thr is None else {"score_thr": graph.score_thr}
    return plan_graph_evaluation(options, model, graph), meta
