---
- name: Verify
  hosts: head
  gather_facts: false
  tasks:
    - name: Read the token and the targets
      ansible.builtin.slurp:
        src: ~/prometheus/{{ inventory_hostname }}.{{ item }}
      loop: [token, json]
      register: files

    - name: Each target answers to that token
      ansible.builtin.uri:
        url: http://{{ item.targets[0] }}{{ item.labels['__metrics_path__'] }}
        headers:
          Authorization: Bearer {{ files.results[0].content | b64decode }}
      loop: "{{ files.results[1].content | b64decode | from_json }}"
      register: scraped
      until: scraped.status == 200
      retries: 30
      delay: 2
