import os

# Set before the Hugging Face libraries are imported, which read them once.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"

pytest_plugins = ["browser_fixtures", "tiny_models", "workspace"]
