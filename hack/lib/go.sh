# shellcheck shell=bash
# Builds programs from their Go modules. Used by hack/tools.sh.

# build_go FOLDER PACKAGE VERSION [PATH...]: a static program, which needs nothing else in its image.
# Each PATH of its module, such as a Helm chart, is copied into FOLDER.
build_go() (
  local folder=$1 package=$2 version=$3 module path
  # Sources and objects go inside FOLDER, and are thrown away: they are many times the program's size.
  export GOPATH=$folder/work/path GOMODCACHE=$folder/work/modules GOCACHE=$folder/work/cache CGO_ENABLED=0
  export GOFLAGS="${GOFLAGS:-} -modcacherw"
  mkdir -p "$folder/work/module" && cd "$folder/work/module" || exit
  # `go install` refuses a module that replaces some of its dependencies, so it becomes a tool of an empty module.
  go mod init tool && go get -tool "$package@$version" || exit
  module=$(go list -f '{{.Module.Dir}}' "$package") || exit
  for path in "${@:4}"; do cp -r "$module/$path" "$folder/" || exit; done
  # Without optimisation, the build takes much less time.
  nice go build -gcflags 'all=-N -l' -ldflags '-s -w' -o "$folder/bin/" "$package" || exit
  rm -rf "$folder/work"
)
