"""The Resource Specification Language: text -> tree -> job request."""
