// Hides the real header. See ops.h.
