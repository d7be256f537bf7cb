"""The files of the DNA code (maitchison/PPO): params.txt and checkpoint-NNNM-params.pt.gz."""
