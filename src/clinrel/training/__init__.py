"""Fine-tuning and continued pretraining."""
