"""From a table to a data set: the roles of its columns and the groups of its rows."""
