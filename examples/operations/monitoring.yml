---
# Runs Debian's or Ubuntu's Prometheus on the head. It scrapes every node, also those that join later, and opens no port.
#   ansible-playbook monitoring.yml -e muster_file=cluster.yml
# To see it, tunnel to port 9090 of the head.
- name: Find the cluster's hosts
  ansible.builtin.import_playbook: muster.cluster.connect

- name: Monitor the cluster
  hosts: head
  vars:
    metrics_folder: /etc/prometheus/muster
    # Only the cluster's user and Prometheus can enter that folder.
    metrics_token_mode: "0644"
  tasks:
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
        path: "{{ metrics_folder }}"
        state: directory
        owner: "{{ ansible_facts.user_id }}"
        group: prometheus
        mode: "0750"

    - name: Serve metrics, and write Prometheus's configuration
      ansible.builtin.import_role:
        name: muster.cluster.metrics

    - name: Have Prometheus read it, and listen on loopback only
      become: true
      ansible.builtin.copy:
        content: |
          ARGS="--config.file={{ metrics_folder }}/{{ metrics_endpoint.cluster }}.yml --web.listen-address=127.0.0.1:9090"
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
