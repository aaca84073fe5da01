"""The rules that both halves of RFL use."""
