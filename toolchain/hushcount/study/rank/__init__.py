"""Ranking a week among peers: from a cohort to cut points and networks, and from those to C and to deciles."""
