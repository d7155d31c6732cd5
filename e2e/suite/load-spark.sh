#!/usr/bin/env bash
# Gives the running lab Spark, with Java and Python, as the image localhost/spark:lab.
set -euo pipefail
# shellcheck source=hack/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../hack/tools.sh"
# shellcheck source=hack/lib/archive.sh
source "$KUBEOCEAN_ROOT/hack/lib/archive.sh"
need_tools nodes spark

scratch=$(mktemp -d -p "$KUBEOCEAN_LAB")
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
mkdir -p "$root"/{bin,etc,opt/{java,python,spark},tmp,usr/bin}
chmod 1777 "$root/tmp"

# copy FROM TO EXCLUDED...: each node unpacks the image, so what no test needs is left out.
copy() { tar -C "$1" "${@:3}" -c . | tar -C "$2" -x; }
copy "$TOOLS/openjdk-$JAVA_VERSION/env/lib" "$root/opt/java" --exclude={jmods,src.zip,ct.sym,'*.a','classes_nocoops.jsa'}
copy "$TOOLS/python-$PYTHON_VERSION/env" "$root/opt/python" --exclude={./share,./include,site-packages,idlelib,'*.a'}
copy "$TOOLS/pyspark-$PYSPARK_VERSION"/env/lib/python*/site-packages/pyspark "$root/opt/spark" --exclude={'rocksdbjni-*',__pycache__}

install "$(command -v busybox)" "$root/bin/busybox"
for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"; done
ln -s /bin/env "$root/usr/bin/env"
install "$(command -v bash)" "$root/bin/bash"
# The host's C library, for the three programs that are not static.
ldd "$root/bin/bash" "$root/opt/python/bin/python3" "$root/opt/java/jvm/lib/server/libjvm.so" |
  grep -oE '\s/(usr/)?lib[^ ]*\.so[^ ]*' | sort -u | while read -r library; do install -D "$library" "$root$library"; done
echo 'root:x:0:0:root:/tmp:/bin/sh' >"$root/etc/passwd"
install "$KUBEOCEAN_ROOT/e2e/suite/spark-entrypoint.sh" "$root/opt/entrypoint.sh"
# 10,000 times each of seven words.
seq 70000 | awk '{ print "word" $1 % 7 }' >"$root/opt/words.txt"

settings='{"Entrypoint":["/opt/entrypoint.sh"],"WorkingDir":"/tmp",
  "Env":["PATH=/opt/spark/bin:/opt/python/bin:/opt/java/jvm/bin:/bin","SPARK_HOME=/opt/spark","JAVA_HOME=/opt/java/jvm"]}'
write_image_archive "$scratch/image.tar" "$root" "$settings" localhost/spark:lab
"$KUBEOCEAN_ROOT/e2e/lab/lab.sh" load "$scratch/image.tar"
