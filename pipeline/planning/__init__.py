"""What a spec stands for before any training: its target, its search space and their costs."""
