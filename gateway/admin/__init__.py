"""What a site's admin can see and do: the checks of a set-up, and the running gateway's own socket."""
