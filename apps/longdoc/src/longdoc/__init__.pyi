from .ablation import ablate as ablate
from .asking import Answer as Answer
from .asking import ask as ask
from .pipeline import Pipeline as Pipeline
from .recipe import Recipe as Recipe
from .summary import Summary as Summary
