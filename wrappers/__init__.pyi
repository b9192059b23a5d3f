from .augmented_mdp import AugmentedMDPWrapper as AugmentedMDPWrapper
from .augmented_state import AugmentedStateWrapper as AugmentedStateWrapper
from .features import FeatureWrapper as FeatureWrapper
from .smdp import SMDPWrapper as SMDPWrapper
