"""Shows that a model computes what it should: against another model, or against the check stored in it."""
