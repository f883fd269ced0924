#!/bin/sh
# Runs as PID 1 of a host's new namespaces: builds its root from its disk, then hands over to its init.
set -eu
disk=$1
image=$2

# /proc is still the test's, so this is the PID by which the test knows us. It plugs in the cable, then answers.
read -r pid _ </proc/self/stat
echo "$pid"
read -r _
exec </dev/null >&2

mount --bind "$disk/root" "$disk/root"
cd "$disk/root"
for folder in usr etc; do
    mount -t overlay overlay \
        -o "lowerdir=$image/$folder:/$folder,upperdir=$disk/upper/$folder,workdir=$disk/work/$folder" "$folder"
done
# The stand-in apt packages link to this machine's programs, and Docker's needs its cgroups.
mount --bind -o ro /usr .machine/usr
mount --rbind /sys/fs/cgroup .machine/cgroup

mount -t proc proc proc
# Root on a host must not be able to change this machine's kernel settings.
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
mkdir dev/pts dev/shm run/lock run/sshd
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
mount -t tmpfs -o mode=1777 tmpfs dev/shm
cp -a "$image/dev/." dev/

pivot_root . .machine/old
cd /
umount --lazy /.machine/old
exec /usr/sbin/init
