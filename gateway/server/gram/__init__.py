"""The GRAM door: the gatekeeper, job contacts and callbacks, as Globus's clients expect them."""
