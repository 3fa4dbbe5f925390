"""Targets and decoding: functions of tensors, with no parameters."""
