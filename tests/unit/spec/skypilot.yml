name: finetune
num_nodes: 2
workdir: .
resources:
  infra: aws/us-east-1
  accelerators: A100:4
  cpus: 8+
  memory: 32+
  use_spot: true
  disk_size: 512
  disk_tier: best
  ports: 8888
  labels: {team: ml}
  image_id: docker:example/train:1
  autostop: {idle_minutes: 10, down: true, wait_for: jobs}
  job_recovery: {strategy: FAILOVER, max_restarts_on_errors: 3}
envs:
  EPOCHS: 3
  BUCKET: runs
  OUT: $HOME/out
  WANDB_KEY:
secrets:
  HF_TOKEN: null
file_mounts:
  ~/data: s3://datasets/v1
  ~/ckpt:
    source: s3://${BUCKET}/ckpt
  configs: ./configs
config:
  aws: {vpc_name: research}
  kubernetes: {provision_timeout: 600}
setup: |
  pip install torch
run: |
  echo "$SKYPILOT_NODE_RANK"
