"""The parts of the 4D attention decoder (Jiang et al. 2022)."""
