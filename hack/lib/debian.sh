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

# unpack_debian FOLDER PACKAGE NAME[=PROGRAM]...
unpack_debian() {
  local folder=$1 package=$2 libraries archive program
  shift 2
  if ! have apt-get || ! have dpkg; then
    complain "$package is missing, and there is no apt-get to fetch it: install your system's package of it"
    return 1
  fi
  refresh_apt_lists || return
  libraries=$(missing_libraries "$package") || return
  mkdir "$folder/downloads" || return
  # shellcheck disable=SC2086 # one word per library
  (cd "$folder/downloads" && private_apt download "$package" $libraries) || return
  for archive in "$folder"/downloads/*.deb; do
    dpkg -x "$archive" "$folder/root" || return
  done
  rm -rf "$folder/downloads"
  for program; do
    write_launcher "$folder" "${program%=*}" "${program#*=}" || return
  done
}
