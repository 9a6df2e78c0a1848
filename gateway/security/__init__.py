"""Who a caller is, and which account that gives them."""
