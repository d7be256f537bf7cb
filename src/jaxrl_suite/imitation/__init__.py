"""Multi-task behavioural cloning: demonstrations, augmentation, the network and its trainer."""
