"""Models that are loaded by name: the built-in demos, and those on the Hugging Face Hub."""

DEMOS = {
    "demo": "A small transformer that classifies text",
    "demo-cnn": "A small residual network for images",
    "demo-gap": "A model with a custom op that has no rule yet",
}
"""The built-in models, which need no download."""
