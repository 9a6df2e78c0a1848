"""`gridgate check`: finding what is wrong with a site's set-up."""
