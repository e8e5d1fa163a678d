"""DeepInfer."""
