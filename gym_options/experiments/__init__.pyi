from .episodes import Episode as Episode
from .episodes import Score as Score
from .episodes import record as record
from .episodes import run_episode as run_episode
from .episodes import score as score
from .results import Curve as Curve
from .results import SweepResult as SweepResult
from .sweeps import sweep as sweep
