"""Reading data and dealing it out to clients."""
