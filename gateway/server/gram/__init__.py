"""The GRAM front end: the gatekeeper, job contacts and callbacks, as Globus's clients expect them."""
