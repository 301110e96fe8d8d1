"""Knowledge graph construction and export."""
