# Three machines of your own. The first is the head.
name: lab
provider: static
hosts: [gpu01.example.org, gpu02.example.org, gpu03.example.org]
ssh:
  user: ubuntu
ray:
  version: 2.61.0
