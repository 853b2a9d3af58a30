from .merging import merge as merge
from .merging import run_recipe as run_recipe
from .recipe import Recipe as Recipe
from .recipe import Vector as Vector
from .recipe import read_recipe as read_recipe
from .report import MergedModel as MergedModel
from .report import Report as Report
