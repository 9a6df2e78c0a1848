"""Who is asking, and for what: protocols, security, RSL, the job life cycle and the command line."""
