//! Sweeps, simulations and plans.
