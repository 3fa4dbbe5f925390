"""One lock for all that the stack keeps per process.

Reading a config edits ``sys.modules``, building a model sets the registries' scope, and loading a
checkpoint sets PyTorch's list of allowed classes. A single lock cannot be taken in two orders.
"""

import threading

STACK_LOCK = threading.RLock()
