"""The recipes: one YAML file per model and corpus."""
