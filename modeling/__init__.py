"""The code that is saved with a checkpoint. The package is flat because transformers copies sibling modules only."""
