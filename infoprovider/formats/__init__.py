"""One module for each published format. `catalog` lists them."""
