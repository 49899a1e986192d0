"""The `anthropic` provider. Use `sandline.normalize_step` and `sandline.open_model`."""
