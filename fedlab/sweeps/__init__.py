"""Many runs from one command, and the tables that compare them."""
