"""What a study will be able to say, before anyone enrols."""
