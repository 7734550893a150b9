"""What a teacher's features say of a set: wrong labels, and what to label next."""
