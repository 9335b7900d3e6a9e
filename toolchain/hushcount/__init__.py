"""Health studies on wearables in which readings never leave the wearer."""
