"""Reading the PPO models of Stable-Baselines3, without torch and without running their pickles."""
