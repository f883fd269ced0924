---
- name: Make the folder for Prometheus's configuration
  ansible.builtin.file:
    path: "{{ metrics_real_folder }}"
    state: directory
    mode: u+rwx
  delegate_to: "{{ metrics_host or inventory_hostname }}"

# In check mode, a cluster that never served metrics has none.
- name: Read the token for metrics
  ansible.builtin.slurp:
    src: "{{ metrics_endpoint.token_file }}"
  register: metrics_token
  when: metrics_endpoint.token_file is truthy
  no_log: true

- name: Write the token for metrics
  ansible.builtin.copy:
    content: "{{ metrics_token.content | default('') | b64decode }}"
    dest: "{{ metrics_real_folder }}/{{ metrics_endpoint.cluster }}.token"
    mode: "{{ metrics_token_mode }}"
  delegate_to: "{{ metrics_host or inventory_hostname }}"
  no_log: true
  diff: false
  notify: muster metrics changed

- name: Write Prometheus's configuration
  ansible.builtin.template:
    src: "{{ metrics_template }}"
    dest: "{{ metrics_real_folder }}/{{ metrics_endpoint.cluster }}.yml"
    mode: "0644"
  delegate_to: "{{ metrics_host or inventory_hostname }}"
  notify: muster metrics changed
