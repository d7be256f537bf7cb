trainer: ppo
env: lander.py:Lander   # a file beside this one, and a class in it
total_steps: 40_960     # 80 rollouts of 512 steps
eval_interval: 4_096    # measure the policy ten times along the way
greedy: true            # measure it without exploration noise, as it will be exported
