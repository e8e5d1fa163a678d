"""DeepInfer has no server, so it exports no metrics."""

EXPORTER = None
