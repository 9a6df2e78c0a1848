"""Everything that is done for a user is done by their agent, a process of their own account."""
