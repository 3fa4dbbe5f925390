"""Train a config with ``matrixnets train``, once for each seed."""

import json
import subprocess
import sys
from pathlib import Path

from mmengine.config import Config


def train(cfg: Config, data: Path, epochs: int, seed: int, work_dir: Path, amp: bool) -> dict:
    """Return the figures of the last epoch. A finished run is reused, and a broken one resumed."""
    cfg = Config(cfg.to_dict())
    cfg.randomness = {"seed": seed}
    for name in ("train", "val", "test"):
        cfg[f"{name}_dataloader"].update(num_workers=1, persistent_workers=True)
    options = [f"--data={data.resolve()}", f"--epochs={epochs}", *["--amp"] * amp]
    recipe, figures = work_dir / "recipe" / "config.py", work_dir / "metrics.json"
    text = f"# {' '.join(options)}\n{cfg.pretty_text}"
    if recipe.exists() and recipe.read_text() != text:
        sys.exit(f"{work_dir} holds a run with other settings; remove it, or pass another --out")
    if not figures.exists():
        recipe.parent.mkdir(parents=True, exist_ok=True)
        recipe.write_text(text)
        command = [Path(sys.executable).with_name("matrixnets"), "train", recipe, *options]
        # With one validation, best.pth and metrics.json are those of the last epoch.
        last = ["--cfg-options", f"train_cfg.val_interval={epochs}"]
        subprocess.run([*command, f"--work-dir={work_dir}", "--resume", *last], check=True)
    return json.loads(figures.read_bytes())
