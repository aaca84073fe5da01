"""`data=custom`: the user's own Datasets."""
