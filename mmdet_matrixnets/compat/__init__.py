"""All that works around PyTorch, MMEngine, MMCV and MMDetection.

Each module gives its reason, and the releases that need it. Nothing else in the package replaces a
module, an object's class or a setting of the process.
"""
