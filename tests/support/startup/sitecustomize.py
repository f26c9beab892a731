"""For each Python that a test starts. At the usual threshold, collections slow the import of torch."""

import gc

gc.set_threshold(200_000)
