config:
  ensemble: [action_masks formerly False, action_masks=True, activation=tanh, batch_size=16, bootstrap=False,
    check_logs formerly False, check_logs=True, collect_rows=None, columns.actions=(), columns.delta=None,
    columns.done=(), columns.episode=None, columns.next_observations=(), columns.observations=(),
    columns.time=None, control.disagreement_penalty=0.0, control.episodes=0, control.horizon=20, control.noisy_observations=True,
    control.rollouts=1000, control.sigma=1.0, control.temperature=1.0, control.warm_start=False, data=None,
    data_seed=0, decay_epochs=20 swept by vmap, decay_factor=0.1 swept by vmap, dt=None, dt_multiple=1.0,
    ensemble_size=5, env=None, 'env_kwargs={}', 'env_params={}', epochs=None, eval_episodes=10, eval_interval=None,
    expert.action_noise=1.0, expert.horizon=40, expert.rollouts=1000, expert.sigma=1.0, expert.temperature=1.0,
    expert.warm_start=False, init_from=None, initialization=xavier, learning_rate=0.0001 swept by
      vmap, max_eval_steps=None, max_gap=None, max_grad_norm=None swept by vmap, max_samples=None,
    model=pe, normalize=True, normalize_time=True, online.buffer_size=100000, online.disagreement_penalty=None
      swept by vmap, online.episode_window=10, online.horizon=20, online.num_envs=1, online.random_steps=None
      swept by vmap, online.rollout_steps=200, online.rollouts=200, online.sigma=1.0 swept by vmap,
    online.temperature=0.1 swept by vmap, online.updates=500, online.warm_start=True, precision=medium,
    random_samples=True, reuse_samples=False, reward=None, samples_per_dim=10, schedule=constant,
    substeps=True, terminated=None, time_grid=exp, time_unit=None, total_steps=None, validation_fraction=0.1,
    validation_interval=100, validation_size=2048, weight_decay=None swept by vmap, 'widths=(256,
      256, 256)']
  evolution: [action_masks formerly False, action_masks=True, activation=tanh, base_channels=32, block_size=None,
    'channels=(16,)', cost=None, delta=0.01, down_sample=pool, env=None, 'env_kwargs={}', 'env_params={}',
    gains=(), grad_method=ES, hidden_units=256, init_from=None, input_shape=(), kernel_size=3, last_activation=None,
    lr_logvar=0.01 swept by vmap, lr_mu formerly 1.0, lr_mu=None swept by vmap, max_episode_steps
      formerly 100000, max_episode_steps=None, mu_init formerly zeros, mu_init=zeros, n_block=2, network=None,
    num_params=None, num_policy_eval=8, num_trials=12, plot_parameters=True, precision=medium, 'randomize={}',
    return_range=(), scale_actions formerly False, scale_actions=True, sigma_init formerly 2.0, sigma_init=0.1
      swept by vmap, simulator.clock=elapsed, simulator.color=None, simulator.difficulty=hard, simulator.embed_action=None,
    simulator.embed_time=None, simulator.frame_size=84, simulator.frame_skip=4, simulator.frame_stack=None,
    simulator.full_action_space=False, simulator.noop_max=30, simulator.preprocessing=dna, simulator.stack_padding=first,
    simulator.sticky_actions=0.0, simulator.terminal_on_life_loss=False, simulator.time_limit=None,
    simulator.timeout_seconds=120.0, simulator.workers=None, start_seed=100, stride=1, task=None,
    total_steps, 'widths=(64, 64)']
  imitation: [add_preproc=LoRes4E, anneal_learning_rate=False, aug_mode=all, 'baselines={}', batch_size=32,
    demos=(), eval_every_n_batches=1000, eval_n_traj=5, evaluator=None, init_from=None, learning_rate=0.001
      swept by vmap, min_bc=False, momentum=0.1 swept by vmap, net_attention=False, net_convs=auto,
    net_coord_conv=False, net_dropout=0.0 swept by vmap, net_head_init=fan_in, net_task_spec_layers=1,
    net_use_bn=True, net_width_mul=2, omit_noop=None, optimizer=sgd, precision=medium, scale_actions
      formerly False, scale_actions=True, task=None, teachers.episodes=25, teachers.games=(), teachers.num_envs=None,
    teachers.seed=0, teachers.total_steps=None, test_n_traj=50, total_steps=20000, validation_share=0.0,
    variants=()]
  ppo: [action_masks formerly False, action_masks=True, activation=tanh, actor_obs=(), adam_beta1=0.9
      swept by vmap, adam_beta2=0.999 swept by vmap, adam_epsilon=1e-05 swept by vmap, advantage_clip=None
      swept by vmap, advantage_epsilon=1e-08 swept by vmap, anneal_clip_epsilon=False, anneal_each_epoch=False,
    anneal_entropy_bonus=False, anneal_learning_rate=False, architecture=separate, base_channels=32,
    bias_init=zeros, bootstrap_time_limits=True, 'channels=(16,)', clip_actions=True, clip_epsilon=0.2
      swept by vmap, critic_obs=(), 'curriculum={}', desired_kl=None swept by vmap, distil.batch_size=None,
    distil.beta=1.0 swept by vmap, distil.enabled=False, distil.loss=kl_policy, distil.max_heads=None,
    distil.order=after_policy, distil.period=1, distil.target=value, distil.target_lambda=0.6 swept
      by vmap, distil.value_loss=mse, distil_opt.anneal_learning_rate=None, distil_opt.epochs=2, distil_opt.learning_rate=None
      swept by vmap, distil_opt.minibatch_size=None, distil_opt.optimizer=None, 'distil_opt.optimizer_kwargs={}',
    down_sample=pool, entropy_bonus=0.01 swept by vmap, env, 'env_kwargs={}', 'env_params={}', episode_window=100,
    epochs=4, eval_episodes formerly 0, eval_episodes=None, eval_interval=None, frame_stack=1, freeze_observation_normalization=False,
    gains=(), gamma=0.99 swept by vmap, gaussian_ratio=joint, greedy=False, head_bias=True, hidden_units=256,
    init_from=None, kernel_size=3, lambda_policy=0.95 swept by vmap, lambda_value=0.95 swept by vmap,
    last_activation=None, learning_rate=0.00025 swept by vmap, learning_rate_shape=linear, log_action_std=False,
    log_final_obs=(), log_std_init=0.0 swept by vmap, log_std_scale=1.0, max_eval_steps=None, max_grad_norm=0.5
      swept by vmap, max_repeated_actions=100 swept by vmap, memory=None, memory_size=64, micro_batch_size=None,
    minibatch_size=128, n_block=2, network=mlp, normalize_advantages=True, normalize_observations=False,
    normalize_rewards=False, num_envs=4, observation_epsilon=0.003 swept by vmap, observation_scaling=scaled,
    optimizer=adam, 'optimizer_kwargs={}', policy_head_scale=0.01 swept by vmap, policy_opt.anneal_learning_rate=None,
    policy_opt.epochs=None, policy_opt.learning_rate=None swept by vmap, policy_opt.minibatch_size=None,
    policy_opt.optimizer=None, 'policy_opt.optimizer_kwargs={}', precision=medium, 'randomize={}',
    raw_reward_clip=None swept by vmap, reference_policy=None, repeated_action_penalty=None swept
      by vmap, reward_clip=10.0 swept by vmap, rnd.center=False, rnd.channel=0, rnd.enabled=False,
    rnd.experience_proportion=0.25, rnd.features=512, rnd.gamma=0.99 swept by vmap, rnd.propagation=True,
    rnd.scale=0.3 swept by vmap, 'rnd.widths=(64,)', rnd_opt.anneal_learning_rate=None, rnd_opt.epochs=1,
    rnd_opt.learning_rate=None swept by vmap, rnd_opt.minibatch_size=None, rnd_opt.optimizer=None,
    'rnd_opt.optimizer_kwargs={}', rollout_steps=128, scale_actions formerly False, scale_actions=True,
    sequence_length=None, shaping.agent=None, shaping.coef=1.0 swept by vmap, shaping.from_step=0.0
      swept by vmap, shuffle=True, simulator.clock=elapsed, simulator.color=None, simulator.difficulty=hard,
    simulator.embed_action=None, simulator.embed_time=None, simulator.frame_size=84, simulator.frame_skip=4,
    simulator.frame_stack=None, simulator.full_action_space=False, simulator.noop_max=30, simulator.preprocessing=dna,
    simulator.stack_padding=first, simulator.sticky_actions=0.0, simulator.terminal_on_life_loss=False,
    simulator.time_limit=None, simulator.timeout_seconds=120.0, simulator.workers=None, sqrt_rewards=False,
    stride=1, target_kl=None swept by vmap, total_steps=500000, tvf.coef=1.0 swept by vmap, tvf.enabled=False,
    tvf.eta_buffer=32 swept by vmap, tvf.eta_minh=128 swept by vmap, tvf.eta_percentile=90.0 swept
      by vmap, tvf.feature_sparsity=None swept by vmap, tvf.feature_window=None, tvf.gamma=None swept
      by vmap, tvf.head_spacing=geometric, tvf.head_weighting=uniform, tvf.horizon_dropout=None swept
      by vmap, tvf.include_ext=False, tvf.log_interpolation=False, tvf.max_horizon=30000, tvf.return_distribution=exponential,
    tvf.return_mode=advanced, tvf.return_samples=8, tvf.trim_advantages=trimmed, tvf.trim_clip=None
      swept by vmap, tvf.trimming=None, tvf.trimming_mode=average, tvf.value_heads=128, unbiased_advantage_std=False,
    value_clip=None swept by vmap, value_coef=0.5 swept by vmap, value_head_scale=1.0 swept by vmap,
    value_opt.anneal_learning_rate=None, value_opt.epochs=None, value_opt.learning_rate=None swept
      by vmap, value_opt.minibatch_size=None, value_opt.optimizer=None, 'value_opt.optimizer_kwargs={}',
    warmup_steps=0, 'widths=(64, 64)']
  presets: [ensemble/acrobot, ensemble/cancer, ensemble/cartpole, ensemble/logs, ensemble/pendulum,
    ensemble/pendulum-gpu, ensemble/pets-pendulum, evolution/biped, evolution/cartpole, evolution/minitaur,
    evolution/quadrotor, evolution/quadrotor-gpu, evolution/quadrotor-published, imitation/magical,
    imitation/minatar, imitation/minatar-gpu, imitation/quick, imitation/recorded, ppo/acrobot, ppo/acrobot-fast,
    ppo/atari, ppo/atari-dna, ppo/atari-tvf, ppo/benchmark, ppo/brax, ppo/cartpole, ppo/cartpole-dna,
    ppo/cartpole-fast, ppo/cartpole-gpu, ppo/cartpole-memory, ppo/cartpole-tvf, ppo/craftax, ppo/deepsea-rnd,
    ppo/gpt-cartpole, ppo/gpt-cartpole-small, ppo/memory-chain, ppo/minatar-asterix, ppo/minatar-breakout,
    ppo/minatar-breakout-gpu, ppo/minatar-freeway, ppo/minatar-space-invaders, ppo/mountaincar, ppo/mountaincar-continuous,
    ppo/mujoco, ppo/pendulum, ppo/pendulum-fast, ppo/procgen, ppo/snake]
  runner: [allow_code_change=False, checkpoint_every=0, checkpoint_seconds=60.0, chunk_length=128,
    compilation_cache=True, compress_log=False, cpu_cores=None, dataset=None, dataset_checkpoints=200,
    dataset_episodes formerly 0, dataset_episodes=10, deterministic=True, device=auto, devices_per_member=1,
    draw_seed=0, draws=None, ignore_devices=(), keep_checkpoints=2, log_columns=(), log_interval=None,
    log_members=64, log_to=(), max_memory=None, max_seconds=None, name=None, part_size=None, profile=False,
    quiet=False, seed=0, seeds=1, wandb_entity=None, wandb_project=None, zip_sweep=False]
flags:
  jaxrl: [--install-completion, --show-completion, --version, requires]
  jaxrl certify: [--costs, --delta, --environments, --json, --member, --out, --policies, --return-range,
    --seed, --step, --test-costs, --test-environments, --trust-code, --weights, --weights best, --weights
      default best, --weights last, argument 0, argument 1, requires]
  jaxrl checkpoints: [--json, argument 0, requires argument 0]
  jaxrl dataset: [requires]
  jaxrl dataset curate: [--drop-unfinished, --higher-is-better, --json, --lower-is-better, --max-abs,
    --max-abs default 10.0, --max-train-runs, --metric, --out, --overwrite, --quarantine, --rescan,
    --samples, --samples default 25000, --seed, --seed default 10, --shapes, --stage, --stage default
      prior-kl, --stage prior-kl, --stage scan, --stage statistics, --task, --test-runs, --workers,
    argument 0, requires argument 0]
  jaxrl dataset import: [--checkpoint, --json, --out, --overwrite, --run, --split, --split all, --split
      default all, --split test, --split train, --trust-code, argument 0, argument 1, requires argument
      0 --out]
  jaxrl dataset inspect: [--json, --shapes, --task, argument 0, requires argument 0]
  jaxrl draw: [--certificate, --json, --member, --out, --overwrite, --seed, --seed default 10000,
    --show, --show default rollout, --show parameters, --show rollout, --step, --trust-code, --weights,
    --weights best, --weights default best, --weights last, argument 0, argument 1, requires argument
      0 --out]
  jaxrl eval: [--data, --episodes, --episodes default 100, --json, --member, --overwrite, --seed,
    --step, --trust-code, --video, --weights, --weights best, --weights default best, --weights last,
    argument 0, argument 1, requires argument 0]
  jaxrl export: [--json, --member, --out, --overwrite, --step, --to, --to onnx, --to original, --to
      safetensors, --to torch, --to viskit, --trust-code, --weights, --weights best, --weights default
      best, --weights last, argument 0, argument 1, requires argument 0 --to --out]
  jaxrl import: [--json, --out, --vec-normalize, argument 0, argument 1, requires argument 0 --out]
  jaxrl plan: [--discrete, --episodes, --episodes default 10, --json, --member, --member default 0,
    --overwrite, --plot, --policy, --seed, --seed default 0, --step, --threshold, --trust-code, --weights,
    --weights best, --weights default best, --weights last, argument 0, argument 1, requires argument
      0]
  jaxrl presets: [--json, argument 0, requires]
  jaxrl record: [--episodes, --episodes default 25, --epsilon, --epsilon default 0.0, --json, --member,
    --member default 0, --out, --overwrite, --seed, --seed default 0, --step, --trust-code, --weights,
    --weights best, --weights default best, --weights last, argument 0, argument 1, requires argument
      0 --out]
  jaxrl report: [--across, --baselines, --better, --better higher, --better lower, --column, --csv,
    --json, --metric, --out, --overwrite, --task, --where, argument 0, requires argument 0]
  jaxrl train: [--coordinator, --dataset, --draws, --dry-run, --json, --out, --process-id, --processes,
    --profile, --quiet, --restore, --restore always, --restore auto, --restore default auto, --restore
      never, --seed, --seeds, --stop-after, --sweep, --target, --trust-code, -q, argument 0, argument
      1, requires argument 0]
  jaxrl tune: [--batch, --better, --better higher, --better lower, --budget, --final-seeds, --json,
    --method, --method default random, --method halving, --method random, --method tpe, --metric,
    --out, --quiet, --seed, --seeds, --sweep, --trust-code, -q, argument 0, argument 1, requires argument
      0 --budget]
json of certify --costs certificate/costs.npy:
  keys: [beta, bound, certificate_dir, delta, empirical_cost, environments, kl, mcallester, policies,
    posterior, quadratic, test_cost, test_environments, uniform_bound]
json of certify evolution --environments 8 --policies 2:
  keys: [beta, bound, certificate_dir, choice_sha256, clipped, config, delta, drawn, empirical_cost,
    environments, first_seed, kl, mcallester, measure, members, policies, policy_configs, posterior,
    quadratic, return_range, run_dir, step, subject, test_cost, test_environments, uniform_bound,
    user_code, weights]
json of checkpoints ppo:
  keys: [by_members, by_members.members, by_members.steps, run_dir, steps, unit]
json of dataset curate mixed --test-runs 1:
  keys: [bad_runs, bad_runs.000001, bad_runs.000001.index, bad_runs.000001.key, bad_runs.000001.reason,
    coefficient, copied_runs, dataset, higher_is_better, layout, layout.metric, layout.name, layout.published_runs,
    layout.shapes, layout.test_runs, manifest, max_parameter_val, mean, metric, min_parameter_val,
    optimal_metric, prior_kl_bpd, quarantined, runs, scanned_folders, settings, settings.drop_unfinished,
    settings.max_abs, settings.max_train_runs, settings.samples, settings.seed, settings.stage, settings.test_runs,
    std, task, test_runs, train_runs, unfinished_runs]
json of dataset import dataset --out new:
  keys: [checkpoint, compile_seconds, dataset, eval_seconds, higher_is_better, members, members.index,
    members.parameter_count, members.params_sha256, members.results, members.score, members.seed,
    members.status, members.steps, members.swept, metrics, metrics.train_ret, run_dir, score_name,
    steps, steps_per_second, subject, train_seconds, unit, user_code]
json of dataset import manifest.json --out new.npy:
  keys: [bytes, metric, out, rows_file, runs, shape]
json of dataset inspect dataset:
  keys: [bytes, checkpoints, checkpoints_per_run, dataset, folders, fused_folders, metrics, metrics.train_ret,
    metrics.train_ret.max, metrics.train_ret.min, parameters, runs, shapes, task, unfinished_runs,
    unreadable_records]
json of draw evolution --show parameters --out new.png:
  keys: [file, member, run_dir, step]
json of eval ensemble --episodes 1:
  keys: [episodes, members, members.coverage, members.index, members.mse, members.mse_short, members.nll,
    members.nll_short, members.score, members.score_std, members.seed, members.status, members.swept,
    run_dir, step, subject, video]
json of eval evolution --episodes 1:
  keys: [episodes, members, members.cut, members.index, members.info, members.length, members.return,
    members.score, members.score_std, members.seed, members.status, members.swept, run_dir, step,
    subject, video]
json of eval imitation --episodes 1:
  keys: [episodes, members, members.Test/Pendulum/Demo, members.cut, members.index, members.info,
    members.score, members.score_std, members.seed, members.status, members.swept, run_dir, step,
    subject, video]
json of eval nowhere:
  keys: [error]
json of eval ppo --episodes 1:
  keys: [episodes, members, members.cut, members.index, members.info, members.length, members.score,
    members.score_std, members.seed, members.status, members.swept, run_dir, step, subject, video]
json of export ppo --to safetensors --out new.safetensors:
  keys: [file, files, member, run_dir, step]
json of import ensemble.pt --out new:
  keys: [compile_seconds, dataset, eval_seconds, higher_is_better, members, members.index, members.parameter_count,
    members.params_sha256, members.results, members.score, members.seed, members.status, members.steps,
    members.swept, run_dir, score_name, steps, steps_per_second, subject, train_seconds, unit, user_code]
? json of plan ensemble --policy random,continuous_planning,active_observing_control --threshold 1
  --episodes 2 horizon=2 rollouts=4
: keys: [env, episodes, member, observations, policies, policies.by_episode, policies.by_episode.observations,
    policies.by_episode.return, policies.by_episode.reward, policies.by_episode.utility, policies.normalized_reward,
    policies.normalized_reward_interval, policies.normalized_utility, policies.normalized_utility_interval,
    policies.observations, policies.observations_interval, policies.policy, policies.return, policies.return_interval,
    policies.reward, policies.reward_interval, policies.threshold, policies.utility, policies.utility_interval,
    policy, return, reward, step, threshold, utility]
json of plan oracle env=oderl-cancer --policy random --episodes 2:
  keys: [env, episodes, member, observations, policies, policies.by_episode, policies.by_episode.observations,
    policies.by_episode.return, policies.by_episode.reward, policies.by_episode.utility, policies.observations,
    policies.observations_interval, policies.policy, policies.return, policies.return_interval, policies.reward,
    policies.reward_interval, policies.threshold, policies.utility, policies.utility_interval, policy,
    return, reward, step, threshold, utility]
json of presets:
  keys: [presets, presets.description, presets.name]
json of presets evolution/cartpole:
  keys: [keys, keys.help, keys.key, keys.kind, keys.value, name, trainer]
json of record ppo --episodes 1 --out new.npz:
  keys: [episodes, epsilon, file, mean_return, member, return_std, run_dir, step, steps, task]
json of report ppo:
  keys: [baselines, best, best.among, best.cautions, best.command, best.differing, best.is_clear,
    best.name, best.rivals, best.score_name, best.tasks, csv, figures, groups, groups.best_beats,
    groups.best_beats_interval, groups.diverged, groups.evaluated, groups.higher_is_better, groups.iqm,
    groups.iqm_interval, groups.mean, groups.mean_interval, groups.median, groups.median_interval,
    groups.metrics, groups.name, groups.paths, groups.per_task, groups.rank, groups.runs, groups.score_name,
    groups.scored, groups.swept, groups.tasks, notes, page]
json of train evolution --dry-run:
  keys: [device_kind, device_memory_bytes, devices, devices_per_member, groups, groups.device_memory_bytes,
    groups.members, groups.memory_bytes, groups.parameter_count, groups.part_size, groups.parts, groups.swept,
    groups.total_steps, members, members.index, members.seed, members.swept, memory_bytes, parts,
    parts.members, restores, unit, warnings]
json of train ppo --stop-after 24:
  keys: [compile_seconds, dataset, eval_seconds, higher_is_better, members, members.index, members.parameter_count,
    members.params_sha256, members.results, members.score, members.seed, members.status, members.steps,
    members.swept, run_dir, score_name, steps, steps_per_second, subject, train_seconds, unit, user_code]
json of tune toy.yaml --sweep drift=-1,1 --budget 600 --batch 2:
  keys: [at_edge, baseline, baseline_interval, baseline_score, best, best.drift, config, confirmation_steps,
    final_seeds, folder, gain, gain_interval, higher_is_better, interval, page, run, score, score_name,
    status, steps_used, subject, trials, trials.finalist_score, trials.member, trials.number, trials.run,
    trials.score, trials.status, trials.steps, trials.values, unit, user_code, verdict]
python:
  InputError: [is a ValueError]
  JaxrlWarning: [is a UserWarning]
  Logger: [Examples, close, collect, dump, episodes, latest, message, path, prefix, record, snapshots,
    stats, summary, text_prefix]
  Logger.__init__: [0 log_dir, 1 params=None, best=None, derive=None, log_columns=(), log_to='console',
    name='run', requires log_dir, resume_after=None, run_id=0, step=None, wandb_entity=None, wandb_project=None]
  Logger.close: [requires]
  Logger.collect: [0 fields, requires fields]
  Logger.dump: [requires]
  Logger.episodes: [0 finished, infos='env_infos', requires finished, skip=(), window=100]
  Logger.message: [0 text, requires text]
  Logger.prefix: [0 text, requires text]
  Logger.record: [0 key, 1 value, requires key value]
  Logger.snapshots: [0 save, 1 mode='last', 2 gap=1, requires save]
  Logger.stats: [0 key, 1 array, 2 placement='back', requires key array]
  Logger.text_prefix: [0 text, requires text]
  MPPI: [act, actions, noise, update]
  MPPI.__init__: [0 dynamics, 1 reward, 2 low, 3 high, disagreement_penalty=0.0, horizon=20, requires
      dynamics reward low high, rollouts=1000, sigma=1.0, temperature=1.0, terminated=None]
  MPPI.act: [0 key, 1 obs, 2 plan=None, requires key obs]
  MPPI.actions: [0 plan, requires plan]
  MPPI.noise: [0 key, requires key]
  MPPI.update: [0 obs, 1 plan, 2 noise, requires obs plan noise]
  Policy: [Examples, act, bounds, distribution, draw, forward, initial_carry, params, precision, replace,
    sample, spaces, step, to_graph]
  Policy.__call__: [0 obs, 1 key=None, action_mask=None, requires obs]
  Policy.act: [0 carry, 1 inputs, 2 key, 3 mask=None, requires carry inputs key]
  Policy.distribution: [0 obs, 1 carry=None, action_mask=None, requires obs]
  Policy.draw: [0 distribution, 1 key, requires distribution key]
  Policy.forward: [0 carry, 1 inputs, requires carry inputs]
  Policy.initial_carry: [requires]
  Policy.replace: ['**', requires]
  Policy.sample: [0 carry, 1 inputs, 2 key, requires carry inputs key]
  Policy.step: [0 carry, 1 obs, 2 key=None, action_mask=None, requires carry obs]
  Policy.to_graph: [requires]
  Run: [Examples, at_step, certify, config, draw, evaluate, export, kept_steps, member, member_config,
    members, model, path, policy, progress, record, step, summary, to_pandas, weights]
  Run.at_step: [0 step, requires step]
  Run.certify: [0 environments=100, delta=None, member=None, out=None, policies=None, requires, return_range=None,
    seed=None, test_environments=None, weights='best']
  Run.draw: [0 out, certificate=None, member=None, overwrite=False, requires out, seed=10000, show='rollout',
    weights='best']
  Run.evaluate: [0 episodes=100, data=None, member=None, overwrite=False, requires, seed=None, video=None,
    weights='best']
  Run.export: [0 out, member=None, overwrite=False, requires out to, to, weights='best']
  Run.kept_steps: [0 member=None, requires]
  Run.member: [0 member, requires member]
  Run.member_config: [0 member=0, requires]
  Run.model: [0 member=0, 1 weights='best', requires]
  Run.policy: [0 member=0, 1 weights='best', certificate=None, requires]
  Run.progress: [0 member=None, requires]
  Run.record: [0 out, 1 episodes=25, epsilon=0.0, member=0, overwrite=False, requires out, seed=0,
    weights='best']
  Run.summary: [requires]
  Run.to_pandas: [0 member=None, requires]
  Run.weights: [0 member=0, 1 weights='best', requires]
  RunError: [is a RuntimeError]
  certify_costs: [0 costs, 1 test_costs=None, delta=0.01, environments=None, out=None, policies=None,
    requires costs, test_environments=None]
  datasets.pairs.PairDataset: [batch, batch_size, batches, best_metric, denormalize, epoch_length,
    from_flax, higher_is_better, metric, module, normalize, parameter_range, shapes, size, to_flax]
  datasets.pairs.PairDataset.batch: [0 number, requires number]
  datasets.pairs.PairDataset.batches: [0 start=0, 1 stop=None, requires]
  datasets.pairs.PairDataset.denormalize: [0 vectors, requires vectors]
  datasets.pairs.PairDataset.epoch_length: [0 target, requires target]
  datasets.pairs.PairDataset.from_flax: [0 variables, requires variables]
  datasets.pairs.PairDataset.module: [requires]
  datasets.pairs.PairDataset.normalize: [0 vectors, requires vectors]
  datasets.pairs.PairDataset.to_flax: [0 vectors, requires vectors]
  datasets.pairs.Pairs: [0 earlier, 1 later, 2 earlier_metric, 3 later_metric]
  diagnostics.scores.normalized: [0 key, 1 baselines, requires key baselines]
  ensemble.model.Model: [action_names, dt, is_original, members, network, obs_names, of, precision,
    predict, replace, time_unit, weights]
  ensemble.model.Model.__call__: [0 obs, 1 action, 2 delta=None, requires obs action]
  ensemble.model.Model.members: [0 obs, 1 action, 2 delta=None, requires obs action]
  ensemble.model.Model.of: [0 weights, 1 description, requires weights description]
  ensemble.model.Model.predict: [0 obs, 1 action, 2 delta=None, requires obs action]
  ensemble.model.Model.replace: ['**', requires]
  envs.demonstrating.demonstrate: [0 task, 1 act, 2 params, 3 seeds, 4 epsilon, 5 limit=None, requires
      task act params seeds epsilon]
  envs.episodes.TaskEpisodes: [Examples, film, greedy, limit, measure, params, play, record, task]
  envs.episodes.TaskEpisodes.film: [0 policy, 1 seed, requires policy seed]
  envs.episodes.TaskEpisodes.play: [0 policy, 1 start, requires policy start]
  envs.episodes.TaskEpisodes.record: [0 policy, 1 seeds, 2 epsilon, requires policy seeds epsilon]
  envs.task_spaces.TaskSpaces: [deliver, encode, entries, inputs, mask_source, read, read_mask, widen]
  envs.task_spaces.TaskSpaces.deliver: [0 actions, requires actions]
  envs.task_spaces.TaskSpaces.encode: [0 obs, requires obs]
  envs.task_spaces.TaskSpaces.read: [0 obs, requires obs]
  envs.task_spaces.TaskSpaces.read_mask: [0 obs, 1 given, 2 batch, requires obs given batch]
  envs.task_spaces.TaskSpaces.widen: [0 joined, requires joined]
  import_run: ['**', 0 file, 1 out, requires file out, vec_normalize=None]
  jaxrl_suite: [InputError, JaxrlWarning, Logger, MPPI, Policy, Run, RunError, __version__, certify_costs,
    import_run, load_dataset, load_run, make_report, make_train, plan, setup, train, tune]
  load_dataset: [0 manifest, batch_size=256, dataset=None, max_gap=None, min_gap=1, normalizer='openai',
    permute=None, prefetch=1, requires manifest, seed=0, 'shard=(0, 1)', shuffle=True, split='train']
  load_run: ['**', 0 path, requires path, step=None, trust_code=False]
  make_report: ['*', across=(), baselines=None, better=None, column=None, csv=None, metric=None, out=None,
    overwrite=False, requires, task=None, where=()]
  make_train: ['**', 0 config, requires config, trust_code=False]
  nets.distributions.Categorical: [0 logits]
  nets.distributions.Categorical.entropy: [requires]
  nets.distributions.Categorical.kl: [0 other, requires other]
  nets.distributions.Categorical.log_probs: [0 action, requires action]
  nets.distributions.Categorical.sample: [0 noise, requires noise]
  plan: ['**', 0 source, '1 policy=''random,continuous_planning''', discrete=None, episodes=10, member=0,
    overwrite=False, plot=None, requires source, seed=0, step=None, threshold=None, trust_code=False,
    weights='best']
  planning.mppi.Prediction: [0 mean, 1 variance, 2 disagreement]
  planning.mppi.Update: [0 plan, 1 costs, 2 weights]
  ppo.Batch: [0 obs, 1 actions, 10 distil_policy, 11 past, 2 old_policy, 3 old_values, 4 advantages,
    5 targets, 6 keys, 7 tvf_targets, 8 intrinsic_targets, 9 distil_targets]
  ppo.Outputs: [0 params, 1 policy, 2 values, 3 tvf_values, 4 intrinsic_values, 5 distil_values, 6
      rnd_errors]
  ppo.PPO: [Config, adopt, after_training, before_training, check_start, cpu_block, data, demonstrate,
    derived, description, distil_loss, emit, episode_block, episodes, evaluate, evaluate_saved, evaluation,
    figures, frames, host_loop, idle_keys, init, intrinsic_value_loss, is_concurrent, is_data_derived,
    learned, log_interval, make_episodes, making_inputs, model, no_policy, no_score, notes, optional_state,
    parameters, periodic, policy, policy_loss, prior, reopen, results, review, rnd_loss, saved_figure,
    saved_model, score, select_start, step, total_units, training_seeds, tvf_loss, unit, units_per_step,
    value_loss, weights]
  ppo.PPO.adopt: [0 state, 1 weights, requires state weights]
  ppo.PPO.after_training: [0 folder, requires folder]
  ppo.PPO.before_training: [0 members, requires members]
  ppo.PPO.check_start: [0 weights, 1 description, requires weights description]
  ppo.PPO.demonstrate: [0 hyper, 1 weights, 2 seeds, 3 epsilon, requires hyper weights seeds epsilon]
  ppo.PPO.distil_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.emit: [0 hyper, 1 data, 2 state, 3 is_first, requires hyper data state is_first]
  ppo.PPO.episodes: [0 seeds, requires seeds]
  ppo.PPO.evaluate: [0 hyper, 1 data, 2 weights, 3 key, requires hyper data weights key]
  ppo.PPO.evaluate_saved: [0 run, 1 members, 2 which, 3 seeds, 4 data, requires run members which
      seeds data]
  ppo.PPO.figures: [0 arrays, requires arrays]
  ppo.PPO.frames: [0 hyper, 1 weights, 2 seed, requires hyper weights seed]
  ppo.PPO.init: [0 hyper, 1 data, 2 key, requires hyper data key]
  ppo.PPO.intrinsic_value_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.learned: [0 state, requires state]
  ppo.PPO.make_episodes: [0 hyper, requires hyper]
  ppo.PPO.making_inputs: [0 sweep, 1 folder, 2 saved, 3 train, requires sweep folder saved train]
  ppo.PPO.model: [0 weights, requires weights]
  ppo.PPO.parameters: [0 weights, requires weights]
  ppo.PPO.policy: [0 hyper, 1 weights, requires hyper weights]
  ppo.PPO.policy_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.reopen: [0 config, 1 description, requires config description]
  ppo.PPO.rnd_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.saved_figure: [0 run, 1 show, 2 member, 3 which, 4 seed, 5 certificate, requires run show
      member which seed certificate]
  ppo.PPO.saved_model: [0 run, 1 member, 2 which, requires run member which]
  ppo.PPO.select_start: [0 arrays, 1 description, requires arrays description]
  ppo.PPO.step: [0 hyper, 1 data, 2 state, 3 i, 4 experience=None, requires hyper data state i]
  ppo.PPO.training_seeds: [0 members, requires members]
  ppo.PPO.tvf_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.value_loss: [0 hyper, 1 batch, 2 new, requires hyper batch new]
  ppo.PPO.weights: [0 state, requires state]
  report.findings.Report: [baselines, csv, figures, notes, page, rows, sections, summary]
  report.findings.Report.summary: [requires]
  setup: [0 cpu_cores=None, coordinator=None, deterministic=True, process_id=None, processes=None,
    requires]
  store.manifest.Member: [index, parameter_count, params_sha256, results, score, seed, status, steps,
    swept]
  train: ['**', 0 config, out=None, requires config, restore='auto', seed=None, seeds=None, stop_after=None,
    sweep=None, trust_code=False]
  trainer: [Actions, Count, Demonstration, Demonstrations, Episodes, Latest, Policy, Rate, Score,
    Spaces, Total, Trainer, TrainerConfig, Window, hyper, setting, static]
  trainer.Actions: [0 discrete, 1 size, 2 shape, 3 nvec]
  trainer.Count: [0 value]
  trainer.Demonstration: [0 observations, 1 actions, 2 rewards, 3 terminated]
  trainer.Demonstrations: [0 task, 1 episodes, 2 num_actions, 3 bounds, 4 env, 5 first_action, 6 entries]
  trainer.Episodes: [film, measure, play, record, requires film play record]
  trainer.Episodes.film: [0 policy, 1 seed, requires policy seed]
  trainer.Episodes.play: [0 policy, 1 start, requires policy start]
  trainer.Episodes.record: [0 policy, 1 seeds, 2 epsilon, requires policy seeds epsilon]
  trainer.Latest: [0 value]
  trainer.Policy: [Examples, act, bounds, distribution, draw, forward, initial_carry, params, precision,
    replace, sample, spaces, step, to_graph]
  trainer.Policy.__call__: [0 obs, 1 key=None, action_mask=None, requires obs]
  trainer.Policy.act: [0 carry, 1 inputs, 2 key, 3 mask=None, requires carry inputs key]
  trainer.Policy.distribution: [0 obs, 1 carry=None, action_mask=None, requires obs]
  trainer.Policy.draw: [0 distribution, 1 key, requires distribution key]
  trainer.Policy.forward: [0 carry, 1 inputs, requires carry inputs]
  trainer.Policy.initial_carry: [requires]
  trainer.Policy.replace: ['**', requires]
  trainer.Policy.sample: [0 carry, 1 inputs, 2 key, requires carry inputs key]
  trainer.Policy.step: [0 carry, 1 obs, 2 key=None, action_mask=None, requires carry obs]
  trainer.Policy.to_graph: [requires]
  trainer.Rate: [0 value]
  trainer.Score: [0 column, 1 higher_is_better]
  trainer.Spaces: [actions, deliver, encode, entries, first_action, inputs, mask_source, observation,
    read, read_mask, widen]
  trainer.Spaces.deliver: [0 actions, requires actions]
  trainer.Spaces.encode: [0 obs, requires obs]
  trainer.Spaces.read: [0 obs, requires obs]
  trainer.Spaces.read_mask: [0 obs, 1 given, 2 batch, requires obs given batch]
  trainer.Spaces.widen: [0 joined, requires joined]
  trainer.Total: [0 value]
  trainer.Trainer: [Config, adopt, after_training, before_training, check_start, cpu_block, data,
    demonstrate, derived, description, emit, episode_block, episodes, evaluate, evaluate_saved, evaluation,
    figures, frames, host_loop, idle_keys, init, is_concurrent, is_data_derived, learned, log_interval,
    make_episodes, making_inputs, model, no_policy, no_score, notes, optional_state, parameters, periodic,
    policy, prior, reopen, requires init step weights, results, review, saved_figure, saved_model,
    score, select_start, step, total_units, training_seeds, unit, units_per_step, weights]
  trainer.Trainer.__init__: [0 config, requires config]
  trainer.Trainer.adopt: [0 state, 1 weights, requires state weights]
  trainer.Trainer.after_training: [0 folder, requires folder]
  trainer.Trainer.before_training: [0 members, requires members]
  trainer.Trainer.check_start: [0 weights, 1 description, requires weights description]
  trainer.Trainer.demonstrate: [0 hyper, 1 weights, 2 seeds, 3 epsilon, requires hyper weights seeds
      epsilon]
  trainer.Trainer.emit: [0 hyper, 1 data, 2 state, 3 is_first, requires hyper data state is_first]
  trainer.Trainer.episodes: [0 seeds, requires seeds]
  trainer.Trainer.evaluate: [0 hyper, 1 data, 2 weights, 3 key, requires hyper data weights key]
  trainer.Trainer.evaluate_saved: [0 run, 1 members, 2 which, 3 seeds, 4 data, requires run members
      which seeds data]
  trainer.Trainer.figures: [0 arrays, requires arrays]
  trainer.Trainer.frames: [0 hyper, 1 weights, 2 seed, requires hyper weights seed]
  trainer.Trainer.init: [0 hyper, 1 data, 2 key, requires hyper data key]
  trainer.Trainer.learned: [0 state, requires state]
  trainer.Trainer.make_episodes: [0 hyper, requires hyper]
  trainer.Trainer.making_inputs: [0 sweep, 1 folder, 2 saved, 3 train, requires sweep folder saved
      train]
  trainer.Trainer.model: [0 weights, requires weights]
  trainer.Trainer.parameters: [0 weights, requires weights]
  trainer.Trainer.policy: [0 hyper, 1 weights, requires hyper weights]
  trainer.Trainer.reopen: [0 config, 1 description, requires config description]
  trainer.Trainer.saved_figure: [0 run, 1 show, 2 member, 3 which, 4 seed, 5 certificate, requires
      run show member which seed certificate]
  trainer.Trainer.saved_model: [0 run, 1 member, 2 which, requires run member which]
  trainer.Trainer.select_start: [0 arrays, 1 description, requires arrays description]
  trainer.Trainer.step: [0 hyper, 1 data, 2 state, 3 i, requires hyper data state i]
  trainer.Trainer.training_seeds: [0 members, requires members]
  trainer.Trainer.weights: [0 state, requires state]
  trainer.TrainerConfig: [check_format_1, completed, converted_hypers, declared, field_of, flat, hypers,
    implied_value, inference_values, init_from, is_training_only, length_key, parse, pinned_hypers,
    precision, saved_run_fields, total_steps]
  trainer.TrainerConfig.check_format_1: [0 saved, requires saved]
  trainer.TrainerConfig.completed: [0 saved, requires saved]
  trainer.TrainerConfig.converted_hypers: [requires]
  trainer.TrainerConfig.declared: [requires]
  trainer.TrainerConfig.field_of: [0 key, requires key]
  trainer.TrainerConfig.flat: [requires]
  trainer.TrainerConfig.hypers: [requires]
  trainer.TrainerConfig.implied_value: [0 key, requires key]
  trainer.TrainerConfig.inference_values: [0 values, requires values]
  trainer.TrainerConfig.is_training_only: [0 key, requires key]
  trainer.TrainerConfig.length_key: [requires]
  trainer.TrainerConfig.parse: [0 values, requires values]
  trainer.TrainerConfig.pinned_hypers: [requires]
  trainer.TrainerConfig.saved_run_fields: [requires]
  trainer.Window: [0 values, 1 filled]
  trainer.hyper: ['**', 0 default, 1 help, requires default help]
  trainer.setting: ['**', 0 default, 1 help, requires default help]
  trainer.static: ['**', 0 default, 1 help, requires default help]
  tune: ['**', 0 config, batch=None, better=None, budget, final_seeds=None, method='random', metric=None,
    out=None, requires config budget, sweep=None, trust_code=False]
