from .ablation import ablate as ablate
from .pipeline import Pipeline as Pipeline
from .recipe import Recipe as Recipe
from .solving import Solution as Solution
from .solving import solve as solve
from .summary import Summary as Summary
