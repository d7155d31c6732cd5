# shellcheck shell=bash
# Unpacks Debian packages without installing them. Used by hack/tools.sh.

APT_STATE=$KUBEOCEAN_CACHE/apt

# apt-get with the host's sources but lists of its own: the host's may be empty or stale, and are not ours to change.
private_apt() {
  LC_ALL=C apt-get -q -c "$APT_STATE/apt.conf" "$@"
}

refresh_apt_lists() {
  [[ -n $(find "$APT_STATE/refreshed" -mmin -10 2>/dev/null) ]] && return
  mkdir -p "$APT_STATE"/{lists,cache/archives}/partial || return
  cat >"$APT_STATE/apt.conf" <<CONF
Dir::State::Lists "$APT_STATE/lists";
Dir::Cache "$APT_STATE/cache";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
  private_apt update && touch "$APT_STATE/refreshed"
}

# Prints the libraries that PACKAGE needs and the host lacks. Upgrades, which apt marks with the old version in
# square brackets, are left out.
missing_libraries() {
  local plan
  plan=$(private_apt --simulate --no-install-recommends install "$1") || return
  awk '$1 == "Inst" && $2 ~ /^lib/ && $3 !~ /^\[/ { print $2 }' <<<"$plan"
}

# write_launcher FOLDER NAME PROGRAM: FOLDER/bin/NAME runs an unpacked program with the unpacked libraries.
write_launcher() {
  local root=$1/root launcher=$1/bin/$2 name=$2 program libraries extensions
  program=$(find "$root" -type f -perm -u+x -name "$3" \( -path '*/bin/*' -o -path '*/sbin/*' -o -path '*/cni/*' \) -print -quit)
  [[ -n $program ]] || { complain "the package has no $3" && return 1; }
  libraries=$(find "$root" -name 'lib*.so.*' -printf '%h\n' | sort -u | paste -sd:)
  extensions=$(find "$root" -type d -name xtables -print -quit)
  if [[ -z $libraries$extensions ]]; then
    ln -s "$program" "$launcher"
    return
  fi
  {
    echo '#!/usr/bin/env bash'
    [[ -z $libraries ]] || printf 'export LD_LIBRARY_PATH=%q\n' "$libraries"
    [[ -z $extensions ]] || printf 'export XTABLES_LIBDIR=%q\n' "$extensions"
    printf 'exec -a %q %q "$@"\n' "$name" "$program"
  } >"$launcher" && chmod +x "$launcher"
}

# unpack_debian FOLDER PACKAGE[,COMPANION]... NAME[=PROGRAM]...: a companion is a package with files that PACKAGE needs.
unpack_debian() {
  local folder=$1 package=${2%%,*} packages=${2//,/ } libraries archive program
  shift 2
  if ! have apt-get || ! have dpkg; then
    complain "$package is missing, and there is no apt-get to fetch it: install your system's package of it"
    return 1
  fi
  refresh_apt_lists || return
  libraries=$(missing_libraries "$package") || return
  mkdir "$folder/downloads" || return
  # shellcheck disable=SC2086 # one word per package
  (cd "$folder/downloads" && private_apt download $packages $libraries) || return
  for archive in "$folder"/downloads/*.deb; do
    dpkg -x "$archive" "$folder/root" || return
  done
  rm -rf "$folder/downloads"
  for program; do
    write_launcher "$folder" "${program%=*}" "${program#*=}" || return
  done
}

# Prints the mirror and the name of the Debian release that the host's apt sources have.
debian_release() {
  # shellcheck disable=SC2016 # apt fills these in
  private_apt indextargets --format '$(REPO_URI) $(CODENAME)' 'Origin: Debian' 'Label: Debian' 'Component: main' |
    awk '$2 !~ /-/ && !found { print; found = 1 } END { exit !found }' ||
    { complain "the host's apt sources have no Debian release, from which to build a system" && return 1; }
}

# in_debian_root ROOT COMMAND...: COMMAND has no network, sees none of the host's processes, and leaves none behind.
in_debian_root() {
  # shellcheck disable=SC2016
  unshare --net --mount --uts --ipc --pid --fork --kill-child sh -ec 'mount -t proc proc "$0/proc"; exec chroot "$0" "$@"' "$1" \
    env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "${@:2}"
}

# bootstrap_debian FOLDER: makes FOLDER/root a minimal Debian system. It needs root and debootstrap.
bootstrap_debian() {
  local root=$1/root release
  refresh_apt_lists && release=$(debian_release) || return
  # The first stage only downloads and unpacks.
  DEBOOTSTRAP_DIR=$TOOLS/debootstrap/root/usr/share/debootstrap \
    debootstrap --foreign --force-check-gpg --variant=minbase "${release#* }" "$root" "${release% *}" &&
    in_debian_root "$root" /debootstrap/debootstrap --second-stage || return
  # debootstrap copies the first two from the host.
  rm -f "$root"/etc/{resolv.conf,hostname} "$root"/var/{cache/apt/archives/*.deb,lib/apt/lists/*_*}
}

# extend_debian FOLDER BASE PACKAGE...: makes FOLDER/root a copy of the system BASE, with these packages.
# The host's apt downloads them, so that their scripts can run without a network.
extend_debian() {
  local root=$1/root archives
  refresh_apt_lists && cp -a "$2" "$root" && mkdir -p "$root/downloads/partial" || return
  private_apt -o "Dir::State::status=$root/var/lib/dpkg/status" -o "Dir::Cache::archives=$root/downloads" \
    -o Dir::Cache::pkgcache= --yes --download-only --no-install-recommends install "${@:3}" || return
  # Package scripts ask this program before they start a service, and 101 forbids it.
  printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" && chmod +x "$root/usr/sbin/policy-rc.d" || return
  archives=("$root"/downloads/*.deb)
  in_debian_root "$root" apt-get -o Dpkg::Options::=--force-unsafe-io --yes --no-install-recommends install "${archives[@]#"$root"}" &&
    rm -rf "$root"/{downloads,usr/sbin/policy-rc.d,usr/share/{doc,locale,man}}
}
