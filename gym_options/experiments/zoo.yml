# Settings for rl-zoo3, by algorithm and env. What is not listed keeps the agent's default.
oc:
  default: &default
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 100000
  FourRooms-v0:
    <<: *default
    n_timesteps: 60000
  Pendulum-v1:
    <<: *default
    gae_lambda: 0.9
  atari:
    <<: &atari
      env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
      frame_stack: 4
      policy: CnnPolicy
      n_timesteps: 10000000
    n_envs: 32
    n_steps: 64
    batch_size: 512
    learning_rate: 0.00025
    gae_lambda: 0.95
    clip_range: 0.1
    ent_coef: 0.01
a2oc:
  default:
    <<: *default
    n_timesteps: 300000
  atari:
    <<: *atari
    n_envs: 16
    n_options: 8
    n_steps: 5
    learning_rate: 0.0007
    ent_coef: 0.01
    use_rms_prop: true
dqnoc:
  default:
    <<: *default
    n_envs: 1
  atari:
    <<: *atari
    n_options: 8
    deliberation_cost: 0.001
    buffer_size: 100000
    learning_starts: 50000
    learning_rate: 0.0001
    target_update_interval: 10000
    ent_coef: 0.01
