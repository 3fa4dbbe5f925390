"""Reading, writing and fitting checkpoints, and converting those of other projects."""
