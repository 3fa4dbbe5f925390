"""MatrixNets for MMDetection."""
