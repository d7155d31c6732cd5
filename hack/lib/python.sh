# shellcheck shell=bash
# Unpacks Python programs, from PyPI or from Debian. Used by hack/tools.sh.

# unpack_pypi FOLDER PACKAGE VERSION PROGRAM...
unpack_pypi() {
  local folder=$1 package=$2 version=$3 program
  shift 3
  python3 -m venv "$folder/env" && "$folder/env/bin/pip" install --no-compile "$package==$version" || return
  for program; do ln -s "../env/bin/$program" "$folder/bin/$program" || return; done
}

# unpack_debian_python FOLDER PACKAGE PROGRAM: with the modules that the host's own Python lacks.
unpack_debian_python() {
  local folder=$1 package=$2 program=$3 modules archive
  need_programs apt-get dpkg /usr/bin/python3 && refresh_apt_lists || return
  modules=$(private_apt --simulate --no-install-recommends install "$package" |
    awk '$1 == "Inst" && $2 ~ /^python3-/ { print $2 }') && mkdir "$folder/downloads" || return
  # shellcheck disable=SC2086 # one word per module
  (cd "$folder/downloads" && private_apt download "$package" $modules) || return
  for archive in "$folder"/downloads/*.deb; do dpkg -x "$archive" "$folder/root" || return; done
  rm -rf "$folder/downloads"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec /usr/bin/python3 %q "$@"\n' \
    "$folder/root/usr/lib/python3/dist-packages" "$folder/root/usr/bin/$program" >"$folder/bin/$program" &&
    chmod +x "$folder/bin/$program"
}

# unpack_pypi_served FOLDER GUNICORN_VERSION PACKAGE VERSION PROGRAM...: a WSGI application, with gunicorn to serve it.
unpack_pypi_served() { unpack_pypi "$1" "${@:3}" && unpack_pypi "$1" gunicorn "$2" gunicorn; }
