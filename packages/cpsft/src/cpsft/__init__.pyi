from .config import Grpo as Grpo
from .config import Lora as Lora
from .config import Mix as Mix
from .config import Source as Source
from .config import Stage as Stage
from .config import TrainConfig as TrainConfig
from .config import Training as Training
from .config import load_config as load_config
