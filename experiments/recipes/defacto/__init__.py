"""DeFacto's recipe."""
