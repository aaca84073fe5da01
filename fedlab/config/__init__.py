"""The keys of a run: their types, their files and the choices that exist."""
