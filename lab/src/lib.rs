//! Sweeps, the simulator, plans and plots. Internal to marla: any release may change it.
