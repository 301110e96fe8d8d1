"""The card templates, and the generated cards of the reference recipes."""
