---
# Ray on the hosts of an inventory that has the groups ray_head and ray_workers, with nothing provisioned.
- name: Start the head
  hosts: ray_head
  gather_facts: false
  roles:
    - role: muster.cluster.ray_head
      ray_head_dashboard: false

- name: Start the workers
  hosts: ray_workers
  gather_facts: false
  roles:
    - role: muster.cluster.ray_worker
      ray_worker_head: "{{ groups.ray_head[0] }}"

- name: Run jobs
  hosts: ray_head
  gather_facts: false
  tasks:
    - name: Ask Ray what it has
      muster.cluster.job:
        run: python -c 'import ray; ray.init(); print(len(ray.nodes()), "nodes")'

    - name: Run a script on every node
      muster.cluster.job:
        run: echo "rank $MUSTER_NODE_RANK of $MUSTER_NUM_NODES"
        nodes: all
