# For RoboTwin's and RMBench's script/eval_policy.py. Give the task with --overrides.
policy_name: tactus_robotwin
tactus_url: ws://127.0.0.1:8000
task_name: null
task_config: demo_clean
ckpt_setting: tactus
seed: 0
instruction_type: unseen
