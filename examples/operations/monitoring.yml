---
# Runs Debian's or Ubuntu's Prometheus on the head. It scrapes every node, also those that join later, and opens no port.
#   ansible-playbook monitoring.yml -e muster_file=cluster.yml
# To see it, tunnel to port 9090 of the head.
- name: Find the cluster's hosts
  ansible.builtin.import_playbook: muster.cluster.connect

- name: Monitor the cluster
  hosts: head
  vars:
    ray_metrics_folder: /etc/prometheus/muster
    # Only the cluster's user and Prometheus can enter that folder.
    ray_metrics_token_mode: "0644"
  tasks:
    - name: Keep a new Prometheus on loopback, even if this play fails before its end
      become: true
      ansible.builtin.copy:
        content: |
          ARGS="--web.listen-address=127.0.0.1:9090"
        dest: /etc/default/prometheus
        mode: "0644"
        force: false

    - name: Install Prometheus
      become: true
      ansible.builtin.apt:
        name: prometheus
        install_recommends: false
        update_cache: true
        cache_valid_time: 3600

    - name: Make a folder that the cluster's user writes and Prometheus reads
      become: true
      ansible.builtin.file:
        path: "{{ ray_metrics_folder }}"
        state: directory
        owner: "{{ ansible_facts.user_id }}"
        group: prometheus
        mode: "0750"

    - name: Serve metrics, and write Prometheus's configuration
      ansible.builtin.import_role:
        name: muster.cluster.ray_metrics

    - name: Have Prometheus read it, and listen on loopback only
      become: true
      ansible.builtin.copy:
        content: |
          ARGS="--web.listen-address=127.0.0.1:9090 --config.file={{ ray_metrics_folder }}/{{ ray_metrics_endpoint.cluster }}.yml"
        dest: /etc/default/prometheus
        mode: "0644"
      notify: Restart Prometheus

  handlers:
    - name: Restart Prometheus
      become: true
      ansible.builtin.service:
        name: prometheus
        state: restarted
      listen: muster metrics changed
