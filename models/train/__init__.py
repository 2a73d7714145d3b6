"""The recipe that trains face-starter. Run it as ``python -m models.train FOLDER --out FILE``."""
