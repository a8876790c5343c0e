from .bins import cut_points as cut_points
from .curves import cumulative_incidence as cumulative_incidence, survival as survival
from .losses import hazard_loss as hazard_loss, mass_loss as mass_loss
