"""Few groups of parameters, where MMEngine's ``paramwise_cfg`` makes one for each."""

from typing import Any


def merge_equal_groups(optimizer: Any) -> None:
    """Join the groups that have equal settings. A fused optimiser launches once for each group.

    PyTorch's own optimisers then take the same steps as before. Any other is left alone, since it
    may treat a group as a whole.
    """
    if not type(optimizer).__module__.startswith("torch.optim."):
        return
    merged: list[dict] = []
    for group in optimizer.param_groups:
        settings = {**group, "params": []}
        twin = next((each for each in merged if {**each, "params": []} == settings), None)
        if twin is None:
            merged.append(twin := settings)
        twin["params"] += group["params"]
    optimizer.param_groups = merged
