"""`skyless triggers`."""
