# shellcheck shell=bash
# What node-init.sh starts on a bare host in place of a kubelet: an /etc of its own, and sshd.

# Mounted aside first: nothing below may run against the real /etc.
mkdir -p etc/{upper,work,merged} kubernetes
mount -t overlay overlay -o lowerdir=/etc,upperdir=etc/upper,workdir=etc/work etc/merged
rm -rf etc/merged/{hosts,resolv.conf,passwd,shadow,group,kubernetes,ssh,sudo*,pam.d}
mkdir etc/merged/{kubernetes,ssh,pam.d} /run/sshd /run/home
cp ../../resolv.conf etc/merged/resolv.conf
cat ../../ssh-key*.pub >etc/merged/ssh/authorized_keys
printf '127.0.0.1 localhost\n%s %s\n' "$2" "$1" >etc/merged/hosts
printf '%s::/run/home:/bin/sh\n' root:x:0:0 sshd:x:100:100 guest:x:1000:1000 sudoer:x:1001:1001 >etc/merged/passwd
printf '%s:*:19000::::::\n' root sshd guest sudoer >etc/merged/shadow
echo root:x:0: >etc/merged/group
printf '%s required pam_permit.so\n' auth account session >etc/merged/pam.d/other
printf 'Defaults secure_path="%s"\nsudoer ALL=(ALL) NOPASSWD: ALL\n' "$PATH" >etc/merged/sudoers
mount --bind etc/merged /etc
mount --bind kubernetes /etc/kubernetes
ln -s "$PWD" /run/lab-host

# A setuid program finds its libraries only where it was built to look.
unpacked=$(dirname "$(command -v lab-sudo)")/../root
install -D -m 4755 "$unpacked/usr/bin/sudo" /run/bin/sudo
mount -t overlay overlay -o "lowerdir=$unpacked/usr/libexec:/usr/libexec" /usr/libexec

if [[ -e /etc/kubernetes/kubelet.conf ]]; then systemctl start kubelet; fi

# sshd wants to be called by its real path, and since 9.8 has to be told where its helpers are.
unpacked=$(dirname "$(command -v sshd)")/../root
helpers=()
for helper in Session Auth; do
  program=$unpacked/usr/lib/openssh/sshd-${helper,}
  [[ ! -x $program ]] || helpers+=(-o "Sshd${helper}Path=$program")
done
LD_LIBRARY_PATH=$(find "$unpacked" -name 'lib*.so.*' -printf '%h\n' | sort -u | paste -sd:) \
  "$unpacked/usr/sbin/sshd" -D -e -f sshd_config "${helpers[@]}" &>>"$3-sshd.log" &
