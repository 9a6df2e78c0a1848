"""What the pool is: slot ads, their summary, and the formats that it is published in."""
