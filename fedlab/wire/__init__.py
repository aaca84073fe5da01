"""What travels between the server and its clients, and the checks on it."""
