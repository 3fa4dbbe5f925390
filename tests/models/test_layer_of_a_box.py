import pytest
import torch

from mmdet_matrixnets.matrix import MatrixLayout


@pytest.mark.parametrize("tolerance", [0, 1e-3, 0.7])
@pytest.mark.parametrize("layers", [5, 13, 19, 25, [(1, 3), (3, 1), (5, 5)], [(2, 2)]], ids=str)
def test_asking_one_layer_gives_the_answer_of_asking_all(layers, tolerance):
    layout, sizes = MatrixLayout(layers), 4000 ** torch.rand(5000, 2) - 2
    takers = layout.takes(torch.arange(len(layout)), *sizes.T[..., None], tolerance)
    assert torch.equal(takers, layout.assign(sizes, tolerance))
