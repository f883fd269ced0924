---
# A task notifies on any change, so these two are changed only by a restart.
- name: Notify handlers if skylet was restarted
  muster.cluster.node:
    role: skylet
    phase: notify
    service: skylet
  notify: muster skylet restarted

- name: Notify handlers if Ray was restarted
  muster.cluster.node:
    role: skylet
    phase: notify
    service: ray
  notify: muster ray restarted
