"""Slow, obvious versions of the ops, which share no code with them."""

import math

import torch


def _iou(box, others, offset):
    sides = torch.minimum(box[2:], others[:, 2:]) - torch.maximum(box[:2], others[:, :2]) + offset
    shared = sides.clamp(min=0).prod(1)
    union = (box[2:] - box[:2] + offset).prod() + (others[:, 2:] - others[:, :2] + offset).prod(1)
    return torch.where(shared > 0, shared / (union - shared), 0).nan_to_num(0)


def soft_nms(
    boxes,
    scores,
    labels=None,
    *,
    method="gaussian",
    iou_threshold=0.3,
    sigma=0.5,
    min_score=1e-3,
    max_num=None,
    offset=0,
    merge_weights=None,
    merge_exponent=6.0,
):
    """The textbook loop, in the dtype of `boxes`."""
    labels = torch.zeros(len(boxes)) if labels is None else labels
    alive = boxes.isfinite().all(1) & scores.isfinite() & (scores >= min_score) & (labels >= 0)
    dets, keep = [], []
    while alive.any() and len(keep) != max_num:
        i = int(scores.masked_fill(~alive, -math.inf).argmax())  # The first of equals.
        alive[i] = False
        overlap = torch.where(alive & (labels == labels[i]), _iou(boxes[i], boxes, offset), 0)
        factor = {
            "gaussian": torch.exp(-(overlap**2) / sigma),
            "linear": torch.where(overlap >= iou_threshold, 1 - overlap, 1),
            "naive": ((overlap < iou_threshold) | (overlap == 0)).to(boxes),
            "hard": (overlap <= iou_threshold).to(boxes),
        }[method]
        box = boxes[i]
        if merge_weights is not None:
            closeness = (1 - factor) ** merge_exponent
            closeness[i] = 1
            weights = (merge_weights * closeness[:, None]).repeat_interleave(2, 1)[closeness > 0]
            mean = (weights * boxes[closeness > 0]).sum(0) / weights.sum(0)
            box = torch.where(weights.sum(0) > 0, mean, box)
        dets.append(torch.cat([box, scores[i, None]]))
        keep.append(i)
        scores = scores * factor
        alive &= factor > 0 if method == "hard" else scores >= min_score
    return torch.stack(dets) if dets else boxes.new_zeros(0, 5), torch.tensor(keep).long()


def _axis_weights(start, stop, bins, cells, sampling_ratio):
    """(bins, cells): the mean over each bin's samples of their linear interpolation weights."""
    size = (stop - start) / bins
    samples = sampling_ratio or math.ceil(size)
    weights = torch.zeros(bins, cells, dtype=torch.float64)
    for index in range(bins):
        for sample in range(samples):
            position = start + index * size + (sample + 0.5) * size / samples
            if -1 <= position <= cells:
                distance = torch.arange(cells, dtype=torch.float64) - min(
                    max(position, 0), cells - 1
                )
                weights[index] += (1 - distance.abs()).clamp(min=0) / samples
    return weights


def matrix_roi_align(features, rois, layers, strides, output_size, sampling_ratio=0):
    """One RoI at a time, in float64, with gradients by autograd."""
    outputs = [
        sum(f[:0].sum() for f in features).double().expand(0, features[0].size(1), *output_size)
    ]
    for (image, x1, y1, x2, y2), layer in zip(rois.tolist(), layers.tolist(), strict=True):
        feature, (sy, sx) = features[layer][int(image)].double(), strides[layer]
        height, width = feature.shape[1:]
        rows = _axis_weights(y1 / sy - 0.5, y2 / sy - 0.5, output_size[0], height, sampling_ratio)
        columns = _axis_weights(x1 / sx - 0.5, x2 / sx - 0.5, output_size[1], width, sampling_ratio)
        outputs.append((rows @ feature @ columns.T)[None])
    return torch.cat(outputs)
