"""How CSV files spell things, whether they hold readings or a meter's trace."""

SEPARATORS = ",;\t|"
MISSING = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "\\n", "-", "--", "–", "—", ".", "?"]
