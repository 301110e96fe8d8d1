"""Patient timelines: symptoms by visit, their outcomes, and an estimate of efficacy."""
