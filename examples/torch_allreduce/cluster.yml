# One all-reduce over two nodes. It runs on this machine as it is; add `-e muster_provider=aws` for a cloud.
#   ansible-playbook muster.cluster.launch -e muster_file=examples/torch_allreduce/cluster.yml
name: allreduce
nodes: 2
workdir: .
pip: [torch]
autostop: 15m
job: {nodes: all}
run: |
  # Gloo guesses its address from the host name, which on many hosts means the loopback interface.
  ips=($MUSTER_NODE_IPS)
  next=${ips[(MUSTER_NODE_RANK + 1) % MUSTER_NUM_NODES]}
  export GLOO_SOCKET_IFNAME=$(ip -o route get "$next" | grep -oP 'dev \K\S+')
  torchrun --nnodes "$MUSTER_NUM_NODES" --node-rank "$MUSTER_NODE_RANK" --nproc-per-node 1 \
    --master-addr "$MUSTER_HEAD_IP" --master-port 29500 allreduce.py
