"""Real hosts: namespaces with a disk, sshd and users of their own."""
