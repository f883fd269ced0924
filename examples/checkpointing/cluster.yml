# Training on two spot nodes that goes on from its last checkpoint after a preemption. Name a bucket of your own, then:
#   ansible-playbook muster.cluster.managed_launch -e muster_file=examples/checkpointing/cluster.yml
name: checkpointing
provider: aws
nodes: 2
cpus: 2+
spot: true
workdir: .
file_mounts:
  ~/checkpoints: {source: "s3://my-bucket/checkpointing", mode: mount}
outputs:
  ./results: out
env: {STEPS: 300, STEP_SECONDS: 1}
managed: {capacity_timeout: 2h, on_demand_after: 5}
run: python train.py --checkpoints ~/checkpoints/$MUSTER_RUN_ID --out out
