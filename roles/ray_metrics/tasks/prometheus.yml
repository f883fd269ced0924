---
- name: Make the folder for Prometheus's configuration
  ansible.builtin.file:
    path: "{{ ray_metrics_real_folder }}"
    state: directory
    mode: u+rwx
  delegate_to: "{{ ray_metrics_host or inventory_hostname }}"

# In check mode, a cluster that never served metrics has none.
- name: Read the token for metrics
  ansible.builtin.slurp:
    src: "{{ ray_metrics_endpoint.token_file }}"
  register: ray_metrics_token
  when: ray_metrics_endpoint.token_file is truthy
  no_log: true

- name: Write the token for metrics
  ansible.builtin.copy:
    content: "{{ ray_metrics_token.content | default('') | b64decode }}"
    dest: "{{ ray_metrics_real_folder }}/{{ ray_metrics_endpoint.cluster }}.token"
    mode: "{{ ray_metrics_token_mode }}"
  delegate_to: "{{ ray_metrics_host or inventory_hostname }}"
  no_log: true
  diff: false
  notify: muster metrics changed

- name: Write Prometheus's configuration
  ansible.builtin.template:
    src: "{{ ray_metrics_template }}"
    dest: "{{ ray_metrics_real_folder }}/{{ ray_metrics_endpoint.cluster }}.yml"
    mode: "0644"
  delegate_to: "{{ ray_metrics_host or inventory_hostname }}"
  notify: muster metrics changed
