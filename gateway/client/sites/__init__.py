"""Choosing among the sites that a central collector knows."""
