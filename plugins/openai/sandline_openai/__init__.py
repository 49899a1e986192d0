"""The `openai` provider for Sandline. Use `sandline.normalize_step` and `sandline.open_model`."""
