"""What an application offers, and what its handlers see. None of it depends on a revision."""
