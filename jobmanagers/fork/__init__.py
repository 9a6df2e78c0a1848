"""Jobs on the head node."""
