"""The mechanisms, their exact ε, and the schedule that keeps a donor within the budget."""
