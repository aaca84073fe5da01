"""The launcher, and the kinds of job that it runs."""
