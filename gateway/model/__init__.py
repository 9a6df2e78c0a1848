"""Values that the client, the server and the agents share."""
