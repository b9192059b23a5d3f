from .deep.a2oc import A2OC as A2OC
from .deep.dqnoc import DQNOC as DQNOC
from .deep.option_critic import OptionCritic as OptionCritic
from .deep.policy import OptionCriticPolicy as OptionCriticPolicy
from .deep.smdp_dqn import SMDPDQN as SMDPDQN
from .deep.smdp_ppo import SMDPPPO as SMDPPPO
from .deep.subtasks.dqn import SubtaskDQN as SubtaskDQN
from .linear import LOEM as LOEM
from .linear import SMDPLSTD as SMDPLSTD
from .linear import SMDPTDC as SMDPTDC
from .linear import TDC as TDC
from .linear import LinearOptionCritic as LinearOptionCritic
from .tabular import TD as TD
from .tabular import ActorCritic as ActorCritic
from .tabular import AugmentedTD as AugmentedTD
from .tabular import IntraOptionModelLearning as IntraOptionModelLearning
from .tabular import IntraOptionQLearning as IntraOptionQLearning
from .tabular import IntraOptionTD as IntraOptionTD
from .tabular import OptionDyna as OptionDyna
from .tabular import QLearning as QLearning
from .tabular import Sarsa as Sarsa
from .tabular import SMDPQLearning as SMDPQLearning
from .tabular import TabularOptionCritic as TabularOptionCritic

__all__: list[str]
