"""The classes that users get back, and the groups of methods that they share."""
