"""Operations, genotypes, networks, and their costs in closed form."""
