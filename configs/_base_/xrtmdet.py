# What each size of x-RTMDet adds to MMDetection's config of that size.
custom_imports = dict(imports=["mmdet_matrixnets.register"])
runner_type = "MatrixRunner"

# Of the usual 19 layers, the 15 that can be made from RTMDet's three levels.
matrix_layout = dict(
    layers=[
        (row, column)
        for row in range(1, 6)
        for column in range(1, 6)
        if abs(row - column) <= 2 and min(row, column) <= 3
    ],
    base_stride=8,
)
