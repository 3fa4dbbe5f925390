"""Reading a user's folder and its images, augmentation, and generated scenes.

This file imports nothing, so that the readers can be used without PyTorch and MMDetection.
:mod:`mmdet_matrixnets.register` registers the data sets and the transforms.
"""
