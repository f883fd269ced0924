---
# The image for AWX jobs: ansible-builder build --tag muster-ee
# The collection itself comes with the AWX project, so a new release needs no new image.
version: 3
images:
  base_image:
    name: almalinux:9
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.16
  ansible_runner:
    package_pip: ansible-runner>=2.4
  python: requirements.txt
  system: bindep.txt
