"""Local differential privacy: the integers that ship, and the ε that follows from them."""
