"""A step as a program: a schedule of compute actions for each rank, and passes that add the rest."""
